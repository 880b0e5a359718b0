//! A loop outlasts a hostile template, a stepping clock, a killed git and a swapped skill.

use super::script::*;
use crate::world::{is_root, text};

/// Moves the wall clock by $STEP seconds once the file $WHEN exists.
const CLOCK: &str = r#"#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && !access(getenv("WHEN"), F_OK)) time->tv_sec += atoll(getenv("STEP"));
    return result;
}"#;

#[test]
fn a_template_has_a_budget_of_time_memory_and_output() {
    let project = Project::new(1);
    project.configure("", "[prompts]\nplanner = 'mine.md'");
    let doubling = "{% set n = namespace(s='x') %}{% for _ in range(31) %}\
                    {% set n.s = n.s ~ n.s %}{% endfor %}";
    let spinning = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    for (template, words) in [
        (doubling, "past its budget"),
        (spinning, "past its budget"),
        ("{{ 'x' * 10**10 }}", "too large"),
        ("{{ 'x' * 20000000 }}", "larger than 16 MiB"),
    ] {
        project.write("mine.md", template);
        project.cli(&["loop", "--dry-run"]).exits(125).says(words);
    }
    project.write("mine.md", "{{ 'ab' * 3 }}");
    assert_has(&project.cli(&["loop", "--dry-run"]).ok(), &["ababab"]);
}

#[test]
fn a_step_of_the_clock_spends_no_budget_and_hides_no_run() {
    let project = Project::new(1);
    project.configure("loops = 1", "[budget]\ntime = '30m'").develops(1, "touch stepped");
    project.write("../clock.c", CLOCK);
    project.host("cc -shared -fPIC -o ../clock.so ../clock.c");
    // An hour on, past the year 9999, and before 1970.
    for step in ["3600", "300000000000", "-3000000000"] {
        project.host("rm -f stepped");
        // The second run also starts under that clock.
        for _ in 0..2 {
            let mut command = project.coldroom(&["loop", "--json"]);
            command.env("LD_PRELOAD", project.root.join("clock.so")).env("STEP", step);
            command.env("WHEN", project.workspace.join("stepped"));
            let summary = project.run(&mut command, "").exits(0).json();
            let status = project.cli(&["status", "--json"]).json();
            assert_eq!(run_dir(&status), run_dir(&summary));
            assert_eq!(status["seconds"].as_f64().map(|seconds| seconds < 1800.0), Some(true));
            project.cli(&["verify", text(run_dir(&summary))]).ok();
        }
    }
    project.host("touch -d 1960-01-01 ../store/candidates/*");
    assert_has(&project.cli(&["list"]).ok(), &["1970-01-01"]);
}

#[test]
fn the_lock_of_a_killed_git_does_not_stop_later_commits() {
    let project = Project::new(1);
    project.host("git init -q");
    project.configure("loops = 1\nbranch = 'loops'", "").run_loops(&[]);
    project.host("touch .git/refs/heads/loops.lock");
    project.run_loops(&["--resume", "--loops", "2"]);
    assert_eq!(project.host("git rev-list --count loops"), "2");
}

#[test]
fn a_developer_cannot_turn_a_skill_into_a_host_path() {
    let project = Project::new(2);
    project.write(project.home.join("diary/SKILL.md"), "private");
    project.write("shared/one/SKILL.md", "public");
    project.host("mkdir skills; ln -s ../shared/one skills/one; ln -s ../later skills/two");
    project.configure("loops = 2", "[roles.developer]\nskills = ['skills']");
    let plant = |name| format!("ln -s {}/diary {name}", text(&project.home));
    let swap = format!("mv shared/one gone && {}; mv shared gone; true", plant("shared/one"));
    project.develops(1, &swap).develops(2, "cat ~/.agents/skills/*/SKILL.md > seen");
    project.run_loops(&[]);
    assert_eq!(project.read("seen"), "public");

    project.develops(1, &plant("later"));
    project.cli(&["loop"]).exits(125).says("home/diary became a skill");
    project.cli(&["loop", "--resume"]).exits(125).says("home/diary").says("--trust");
}

#[test]
fn a_developer_is_asked_once_to_remove_what_cannot_be_frozen() {
    let mut obstacles = vec![("touch out", "scratch folder out")];
    // Root can read anything.
    if !is_root() {
        obstacles.push(("touch bad; chmod 000 bad", "bad: Permission denied"));
        obstacles.push(("mkdir bad; touch bad/in; chmod 400 bad", "bad/in: Permission denied"));
    }
    for (leave, cause) in obstacles {
        let project = Project::new(1);
        project.configure("loops = 1", "scratch = ['out/build']");
        let remove = "chmod -f 700 bad || true; rm -rf bad out";
        let script = format!("if [ -e asked ]; then {remove}; else touch asked; {leave}; fi");
        let summary = project.develops(1, &script).run_loops(&[]);
        assert_eq!(summary["accepted"], true);
        assert_has(&kept(&summary, "loop-1/developer-2/prompt.md"), &["cannot be frozen", cause]);
    }

    let project = Project::new(1);
    project.configure("loops = 1", "scratch = ['out/build']").develops(1, "touch out");
    project.cli(&["loop"]).exits(125).says("scratch folder out");
    assert_eq!(project.cli(&["status", "--json"]).json()["calls"], 3);
}

#[test]
fn an_image_needs_approval() {
    let project = Project::new(1);
    project.configure("", "image = 'oci:../elsewhere:v1'");
    project.cli(&["loop"]).exits(125).says("use the image").says("--trust");
    project.cli(&["loop", "--dry-run"]).exits(125).says("use the image").says("--trust");
    assert!(!project.cli(&["loop", "--trust"]).stderr.contains("--trust"));
}
