//! Whole loops.

use serde_json::json;

use super::protocols::{CACHED, INPUT, OUTPUT};
use super::*;
use crate::world::TESTER;

for_each_cli!(a_loop_is_accepted_and_the_key_stays_outside: codex claude opencode pi gemini);
for_each_cli!(a_continuation_remembers_its_conversation: codex claude opencode pi gemini);
for_each_cli!(a_cli_of_many_providers_speaks_the_other_protocols: opencode pi);
for_current_pi!(
    a_continuation_remembers_its_conversation
    a_cli_of_many_providers_speaks_the_other_protocols
);

fn a_loop_is_accepted_and_the_key_stays_outside(cli: &str) {
    let model = shell_model(
        "cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep -i -e key -e token | sort -u; \
         touch by-$COLDROOM_ROLE; echo is-$COLDROOM_ROLE-in-$COLDROOM_LOOP",
    );
    let world = project(cli, &model, "reasoning_effort = 'low'\nskills = ['skills']");
    world.write("skills/abacus/SKILL.md", "---\nname: abacus\ndescription: Beads.\n---\nCount.\n");
    let summary = run_loop(&world).exits(0).json();

    assert_eq!(world.host("ls by-*"), "by-developer");
    let requests = model.requests();
    assert_eq!(requests.len(), 6);
    assert!(requests.iter().all(|request| request.head.contains(KEY)));
    for role in ROLES {
        let heard = model.heard(role);
        assert!(
            heard.contains("Build a calculator.") && heard.contains(&format!("is-{role}-in-1"))
        );
        assert!(heard.contains("abacus"), "the {role} has no skill");
        assert!(heard.to_lowercase().contains(r#":"low""#), "the {role} has no effort");
        assert!(!heard.contains(KEY), "the {role} saw the key");
    }
    let usage = ["input", "cached", "output"].map(|name| summary["usage"][name].clone());
    assert_eq!(usage, [INPUT, CACHED, OUTPUT].map(|each| json!(6 * each)));

    let search = |text| world.host(&format!("grep -rlF {text} \"$COLDROOM_STORE\" || true"));
    assert_ne!(search(format!("is-{TESTER}-in-1")), "", "no transcript was kept");
    assert_eq!(search(KEY.into()), "");
}

fn a_continuation_remembers_its_conversation(cli: &str) {
    let model =
        Model::start(|role| vec![Step::Say(r#"{"summary": "okapi"}"#.into()), answer(role)]);
    let world = world_with_clis();
    configure(&world, cli, &model, "loops = 2\nmode = 'continuation'", "");
    let done = run_loop(&world);
    let requests = model.requests();
    assert_eq!(requests.len(), 2, "{done:?}");
    assert!(requests[1].body.to_string().contains("okapi"));
}

fn a_cli_of_many_providers_speaks_the_other_protocols(cli: &str) {
    let steps = [sight::draw("/tmp/shot.png"), sight::open(cli, "/tmp/shot.png")];
    let model = Model::start(move |role| [&steps[..], &[answer(role)]].concat());
    let world = project(cli, &model, "reasoning_effort = 'low'");
    for (role, api) in ROLES.into_iter().zip(["responses", "messages", "gemini"]) {
        add_to_role(&world, role, &format!("api = '{api}'"));
    }
    run_loop(&world).exits(0);
    let requests = model.requests();
    let last_ones = Vec::from_iter(requests.iter().skip(2).step_by(3));
    assert!(last_ones.iter().all(|request| request.images() == [sight::PNG]));
    let routes = last_ones.iter().map(|request| request.path().rsplit(['/', ':']).next().unwrap());
    assert_eq!(Vec::from_iter(routes), ["responses", "messages", "streamGenerateContent"]);
}

#[test]
fn a_command_agent_is_metered_by_the_gateway() {
    let model = Model::start(|role| vec![answer(role)]);
    let summary = run_loop(&project("command", &model, "")).exits(0).json();
    assert_eq!(summary["usage"]["input"], 3 * INPUT);
    assert!(model.requests().iter().all(|request| request.head.contains(KEY)));
}
