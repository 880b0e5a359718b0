//! A scripted agent, and a project that loops with it.

#![allow(dead_code, reason = "a fixture offers more than any one set of tests uses")]

use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::world::{DEVELOPER, PLANNER, TESTER, World, text};

pub const BREAK: &str = "sed -i 's/a + b/a - b/' src/calc.py";
pub const MEND: &str = "sed -i 's/a - b/a + b/' src/calc.py";
pub const ADDS: &str = "cd src && python3 -Sc 'import calc; assert calc.add(1, 2) == 3'";

/// Runs the script for this loop and role, with the prompt in /tmp/prompt.
const AGENT: &str = r#"cat > /tmp/prompt
step=${0%/*}/$COLDROOM_LOOP-$COLDROOM_ROLE
[ -f "$step" ] || step=${0%/*}/0-$COLDROOM_ROLE
if [ -f "$step.repair" ] && grep -q 'previous answer did not stand' /tmp/prompt; then step=$step.repair; fi
. "$step"
"#;

pub struct Project(pub World);

impl Deref for Project {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Project {
    /// Until told otherwise, the Developer does nothing and the Tester verifies `adds`.
    pub fn new(loops: u32) -> Self {
        let project = Self(World::new());
        project.write("SPEC.md", "Build a calculator.\n");
        project.write(project.agent().join("agent.sh"), AGENT);
        project.configure(&format!("loops = {loops}"), "");
        project.plans(0, plan("next step")).develops(0, "true").tests(0, "true", qa([adds()], []));
        project
    }

    fn agent(&self) -> PathBuf {
        self.root.join("agent")
    }

    /// `top` holds keys of the top level, and `rest` keys of `[sandbox]` and further tables.
    pub fn configure(&self, top: &str, rest: &str) -> &Self {
        let agent = self.agent();
        let agent = text(&agent);
        let tables = format!(
            "[agent]\nharness = 'command'\ncommand = ['sh', '{agent}/agent.sh']\n\
             [sandbox]\nro = ['{agent}']"
        );
        self.write("coldroom.toml", format!("{top}\n{tables}\n{rest}\n"));
        self
    }

    /// What a role does in a loop, or with 0 in every other loop. Its stdout is its answer.
    pub fn script(&self, index: u32, role: &str, script: &str) -> &Self {
        self.write(self.agent().join(format!("{index}-{role}")), script);
        self
    }

    pub fn step(&self, index: u32, role: &str, script: &str, answer: Value) -> &Self {
        self.script(index, role, &format!("({script}) >&2\ncat <<'ANSWER'\n{answer}\nANSWER\n"))
    }

    pub fn plans(&self, index: u32, answer: Value) -> &Self {
        self.step(index, PLANNER, "true", answer)
    }

    pub fn develops(&self, index: u32, script: &str) -> &Self {
        self.step(index, DEVELOPER, script, json!({"summary": "done"}))
    }

    pub fn tests(&self, index: u32, script: &str, answer: Value) -> &Self {
        self.step(index, TESTER, script, answer)
    }

    /// What a role answers to a repair request.
    pub fn repairs(&self, index: u32, role: &str, answer: Value) -> &Self {
        self.step(index, &format!("{role}.repair"), "true", answer)
    }

    /// The summary of `coldroom loop`, whose exit status must agree with it.
    #[track_caller]
    pub fn run_loops(&self, flags: &[&str]) -> Value {
        let done = self.cli(&[&["loop", "--json"], flags].concat());
        assert!(done.code == 0 || done.code == 1, "{done:?}");
        let summary = done.json();
        assert_eq!(summary["accepted"], done.code == 0);
        summary
    }
}

pub fn plan(objective: &str) -> Value {
    let priority = json!({"title": "one", "instructions": "do it", "done_when": "it works"});
    json!({"objective": objective, "priorities": [priority]})
}

pub fn qa<const V: usize, const G: usize>(verified: [Value; V], gaps: [Value; G]) -> Value {
    json!({"verified_records": verified[..], "gap_records": gaps[..]})
}

pub fn bare(id: &str) -> Value {
    json!({"claim_id": id, "claim": format!("{id} works")})
}

pub fn by_command(id: &str, run: &str) -> Value {
    with(bare(id), "execution_records", json!([{"type": "command", "run": run}]))
}

pub fn by_file(id: &str, path: &str) -> Value {
    with(bare(id), "execution_records", json!([{"type": "log", "path": path}]))
}

pub fn adds() -> Value {
    by_command("adds", ADDS)
}

pub fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

/// One field of each entry of a list.
#[track_caller]
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

pub fn run_dir(summary: &Value) -> &Path {
    Path::new(summary["dir"].as_str().unwrap())
}

/// A file of a run, such as `loop-1/planner-1/prompt.md`.
#[track_caller]
pub fn kept(summary: &Value, path: &str) -> String {
    std::fs::read_to_string(run_dir(summary).join(path)).unwrap()
}

/// The journal's records of one kind.
pub fn records(summary: &Value, event: &str) -> Value {
    let journal = kept(summary, "journal.jsonl");
    let lines = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.map(|line| line["record"].clone()).filter(|record| record["event"] == event).collect()
}

#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}
