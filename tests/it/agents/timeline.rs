//! From a prompt to a tool call, and on to the programs that it ran.

use serde_json::Value;

use super::protocols::{CACHED, INPUT, OUTPUT};
use super::single::arguments;
use super::*;
use crate::audit::timeline::{Timeline, seen_by_strace, under_strace};

mod needs_strace {
    fn twenty_calls_get_their_programs(cli: &str) {
        super::twenty_calls(cli);
    }

    for_each_cli!(twenty_calls_get_their_programs: codex claude opencode pi gemini);
}

/// Each runs three programs, which have `mark-N` among their arguments.
fn command(number: usize) -> String {
    let mark = format!("mark-{number}");
    match number % 4 {
        0 => format!("/bin/echo {mark} | grep {mark} | grep -c {mark}"),
        1 => format!("sh -c 'sleep 0.1' {mark}; /bin/echo \"it's\" {mark} && /bin/true {mark}"),
        2 => format!(
            "/bin/true {mark} &\n(cd /tmp; /bin/echo '$HOME \\ é' {mark})\n/bin/true {mark}; wait"
        ),
        // Gemini refuses the later ones if it has read the first one's error.
        _ => format!("timeout 9 /bin/true {mark}; touch /usr/new {mark} 2>/dev/null"),
    }
}

fn twenty_calls(cli: &str) {
    let world = world_with_clis();
    let turns =
        [0..1, 1..6, 6..7, 7..15, 15..20].map(|calls| Step::Shells(calls.map(command).collect()));
    let model = Model::start(move |_| [&turns[..], &[Step::Say("Done.".into())]].concat());
    let done = world.run(under_strace(&world).args(arguments(cli, &model)), "Run them all.");
    assert_eq!(done.ok(), "Done.");
    let seen = Timeline::of(&world);
    let calls = seen.all("tool_call");
    assert_eq!((calls.len(), seen.all("tool_result").len()), (20, 20));
    for (number, call) in calls.iter().enumerate() {
        let mark = Value::from(format!("mark-{number}"));
        let mut programs = seen.all("exec");
        programs.retain(|exec| exec["argv"].as_array().unwrap().contains(&mark));
        let links: Vec<_> = programs.iter().map(|it| (&it["tool_call"], &it["inferred"])).collect();
        assert_eq!(
            links,
            [(&call["id"], &Value::Null); 3],
            "{call}\n{}",
            world.cli(&["audit", "last", "--timeline"]).ok()
        );
        let denied = seen.all("violation").iter().any(|it| it["tool_call"] == call["id"]);
        assert_eq!(denied, number % 4 == 3);
    }

    let requests = seen.all("model_request");
    let prompts: Vec<_> = requests.iter().filter_map(|it| it["prompt"].as_str()).collect();
    assert_eq!((requests.len(), prompts), (6, vec!["Run them all."]));
    for request in requests {
        assert_eq!(request["model"], "scripted-developer");
        let tokens = &seen.under(request, "model_reply")["tokens"];
        assert_eq!(
            ["input", "cached", "output"].map(|name| tokens[name].as_u64().unwrap()),
            [INPUT, CACHED, OUTPUT]
        );
    }

    // The first is the CLI, which strace, for a user, can name no better than Coldroom itself.
    let mut unmatched = seen_by_strace(&world);
    for exec in &seen.all("exec")[1..] {
        let argv: Vec<String> = serde_json::from_value(exec["argv"].clone()).unwrap();
        let is_same = |whole: &Vec<String>| match exec["cut"] == true {
            true => whole.join("\0").starts_with(&argv.join("\0")),
            false => *whole == argv,
        };
        unmatched.remove(unmatched.iter().position(is_same).unwrap_or_else(|| panic!("{exec}")));
    }
    assert_eq!(unmatched.len(), 1 + usize::from(world::is_root()), "{unmatched:#?}");
}

#[test]
fn each_role_of_a_loop_is_traced_and_the_key_is_masked() {
    let model = Model::start(|role| vec![answer(role)]);
    let world = project("command", &model, "");
    world.write("SPEC.md", format!("Build a calculator. The key is {KEY}.\n"));
    run_loop(&world).exits(0);
    let seen = Timeline::of(&world);
    let roles: Vec<_> =
        seen.all("model_request").iter().map(|it| it["role"].as_str().unwrap()).collect();
    assert_eq!(roles, ROLES);
    let text = Value::from(seen.0).to_string();
    assert!(text.contains("The key is ****") && !text.contains(KEY));
    world.cli(&["verify", "last"]).ok();
    assert!(world.cli(&["report", "--html", "-"]).ok().contains("ask scripted-planner"));
}

#[test]
fn an_agents_timeline_gives_way_to_the_host_and_to_the_user() {
    let model = Model::start(|_| vec![Step::Say("Done.".into())]);
    let world = project("command", &model, "");
    let agent = ["agent", "-c", "coldroom.toml", "--trust", "--prompt", "Hello."];
    let counts = || {
        let seen = Timeline::of(&world);
        (!seen.all("exec").is_empty(), seen.all("model_request").len())
    };
    for (flags, expected) in
        [(&[][..], (true, 1)), (&["--audit", "off"], (false, 1)), (&["--no-trace"], (false, 0))]
    {
        world.cli(&[&agent, flags].concat()).ok();
        assert_eq!(counts(), expected, "{flags:?}");
    }
    let host = crate::doctor::supervised(&world);
    world.run(&mut host(&agent), "").exits(0).says("the timeline has no programs");
    assert_eq!(counts(), (false, 1));
}
