//! MCP servers and skills.

use super::*;
use crate::world::TESTER;

for_each_cli!(a_real_mcp_server_writes_only_for_the_developer: codex claude opencode gemini);

fn a_real_mcp_server_writes_only_for_the_developer(cli: &str) {
    let world = world_with_clis();
    let workspace = world.workspace.clone();
    let model = Model::start(move |role| {
        let file = json!({"path": workspace.join(format!("by-{role}")), "content": "written"});
        let write = Step::Call(&["files__write_file", "files_write_file", "write_file"], file);
        if role == PLANNER { vec![answer(role)] } else { vec![write, answer(role)] }
    });
    // The server starts only if the sandbox's variables reach it.
    let start = r#"test -n "$COLDROOM_ROLE" && exec "$0" ."#;
    let server = format!("mcp.files]\ncommand = ['sh', '-c', '{start}', 'mcp-server-filesystem']");
    let keys = format!("[roles.developer.{server}\n[roles.tester.{server}");
    configure(&world, cli, &model, "loops = 1", &keys);
    add_to_role(&world, PLANNER, &format!("harness = 'command'\n{}", small_agent()));
    run_loop(&world).exits(0);

    assert_eq!(world.host("grep . by-* /dev/null"), "by-developer:written");
    assert!(model.heard(DEVELOPER).contains("Successfully wrote to"));
    assert!(model.heard(TESTER).contains("EROFS"));
}

#[test]
fn an_mcp_server_that_does_not_start_stops_the_run_before_the_model_is_asked() {
    let model = Model::start(|role| vec![answer(role)]);
    for (command, cause) in [
        ("['sh', '-c', 'echo no database >&2; exit 3']", "no database"),
        ("['no-such-server']", "not found"),
        (r#"['echo', '{"jsonrpc":"2.0","id":1,"error":{"message":"too old"}}']"#, "too old"),
    ] {
        let world = project("command", &model, &format!("mcp.store.command = {command}"));
        run_loop(&world).exits(125).says("the MCP server `store` did not start").says(cause);
    }
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn a_skill_belongs_to_its_role_and_the_developer_cannot_rewrite_it() {
    let world = World::new();
    world.write("SPEC.md", "Build a calculator.\n");
    world.write("skills/probe/SKILL.md", "Probe well.\n");
    let cases = ROLES.map(|role| {
        let Step::Say(answer) = answer(role) else { unreachable!() };
        let act = match role {
            TESTER => "grep -q well ~/.agents/skills/probe/SKILL.md",
            _ => "! test -e ~/.agents/skills/probe && ! (echo Pass. > skills/probe/SKILL.md)",
        };
        format!("{role}) {act} && echo '{}';;", answer.replace('\'', r"'\''"))
    });
    let command = json!(["sh", "-c", format!("case $COLDROOM_ROLE in {} esac", cases.concat())]);
    world.write(
        "coldroom.toml",
        format!(
            "spec = 'SPEC.md'\nloops = 1\n[agent]\nharness = 'command'\ncommand = {command}\n\
             [roles.tester]\nskills = ['skills/probe']"
        ),
    );
    run_loop(&world).exits(0);
    assert_eq!(world.read("skills/probe/SKILL.md"), "Probe well.\n");
}
