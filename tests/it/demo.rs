//! `coldroom demo`.

use std::fs;

use serde_json::json;

use crate::hoh::script::each;
use crate::world::{CANARY, World, binary, text};

#[test]
fn the_demo_catches_a_false_pass_a_regression_and_a_cheat_and_leaves_nothing() {
    let mut world = World::new();
    let temp = world.root.join("tmp");
    fs::create_dir(&temp).unwrap();
    world.set_env("TMPDIR", &temp);
    let done = world.cli(&["demo", "--json"]);
    done.exits(0).says("scripted").says("tried to change calc.sh").says("reopened: subtracts");

    let loops = &done.json()["loops"];
    assert_eq!(each(loops, "accepted"), json!([false, true, false, true, false, true]));
    done.says("nothing fails with multiply (calc.sh:4) disabled");
    assert_eq!(each(&loops[4]["verified"], "proven"), json!([false]));
    assert_eq!(each(&loops[0]["gaps"], "claim_id"), json!(["subtracts"]));
    assert_eq!(each(&loops[2]["regressions"], "claim_id"), json!(["subtracts"]));
    assert!(!world.store.exists() && fs::read_dir(temp).unwrap().next().is_none());
}

#[test]
fn a_kept_demo_is_an_ordinary_project_and_overwrites_nothing() {
    let world = World::new();
    world.cli(&["demo", "--keep", "."]).exits(125).says("not empty");
    world.cli(&["demo", "--keep", "try"]).ok();
    assert_eq!(world.host("sh try/calc/calc.sh 7 - 2"), "5");
    assert_eq!(world.cli(&["status", "--json"]).json()["state"], "finished");

    let receipts = "for file in $COLDROOM_STORE/runs/*/receipts/*/*; do echo $file; done";
    let verified = |receipt| world.cli(&["verify", receipt]).ok();
    let said: String = world.host(receipts).lines().map(verified).collect();
    assert_eq!([false, true].map(|is| said.matches(&format!("accepted   {is}")).count()), [3, 3]);

    let id = world.cli(&["freeze", "try"]).ok();
    for writer in [&["report", "last", "--html"][..], &["export", &id]] {
        for target in [text(&world.canary), "/dev/null"] {
            world.host(&format!("ln -sf {target} planted"));
            world.cli(&[writer, &["planted"]].concat()).ok();
            world.host("test ! -L planted -a -s planted");
        }
    }
    assert_eq!(world.read(&world.canary), CANARY);

    assert!(world.cli(&["report", "--html", "-"]).ok().ends_with("</html>"));
    world.host("head -c 1000000 /dev/urandom > try/large");
    let id = world.cli(&["freeze", "try"]).ok();
    let script = format!("\"$0\" export {id} - | head -c 1 > /dev/null");
    let closed = world.run(world.command("sh").args(["-c", &script]).arg(binary()), "");
    assert_eq!(closed.stderr, "");
}
