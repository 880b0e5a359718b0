//! The checkpoints between a model's turns.

use super::*;
use crate::agents::model::{Model, Step};

/// Asks the model through the gateway, as a CLI does between its tool calls.
const TURN: &str = r#"turn() { curl -fsS -o /dev/null "$ANTHROPIC_BASE_URL/v1/messages" \
    -H 'content-type: application/json' -H 'anthropic-version: 2023-06-01' \
    -d '{"model":"m","max_tokens":9,"stream":true,"messages":[{"role":"user","content":"go"}]}'; }"#;

#[test]
fn an_undo_goes_back_and_forth_between_turns() {
    let world = world();
    let model = Model::start(|_| vec![Step::Say("Go on.".into())]);
    let script = format!(
        "set -e; {TURN}; turn; for n in 1 2 3; do
            echo $n > count; touch file$n; git add -A; git commit -qm $n; turn; git status; turn
        done; echo end > count"
    );
    let before = tree(&world);
    let url = format!("http://127.0.0.1:{}", model.port);
    let args = ["agent", "claude", "--base-url", &url, "--api-key-env", "MODEL_KEY", "--", &script];
    world.cli(&args).exits(0);
    assert_eq!(world.cli(&["report"]).ok().matches("after a turn").count(), 3);
    assert!(world.cli(&["changes", "--from", "1", "--to", "2", "--patch"]).ok().contains("-1\n+2"));
    world.cli(&["report", "--html", "../page.html"]).exits(0);
    assert!(world.read("../page.html").contains("--to 3"));

    for turn in ["2", "1", "3"] {
        world.host("touch -d yesterday count; git status");
        undo(&world, &["--to", turn]).exits(0);
        let state = "git fsck --no-dangling; git status -s; cat count; git log -1 --format=%s; ls file* | wc -l";
        assert_eq!(world.host(state), [turn; 3].join("\n"));
    }
    for _ in 0..3 {
        world.host("touch -d yesterday src/calc.py; git status");
        undo(&world, &[]).exits(0);
    }
    let mut differences = tree(&world).differences(&before);
    differences.retain(|path| !path.starts_with(".git/objects") && path != ".git/index");
    assert!(differences.is_empty(), "{differences:?}");
    assert_eq!(world.host("git fsck --no-dangling; git status -s"), "");
}
