//! A Tester's own tools show it its screenshots, its grants and all of the candidate.

use super::*;
use crate::world::TESTER;

for_each_cli!(a_tester_sees_its_screenshot_its_grants_and_ignored_files: codex claude opencode pi gemini);
for_current_pi!(a_tester_sees_its_screenshot_its_grants_and_ignored_files);

/// A red square, in base64.
pub const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAABAAAAAQCAIAAACQkWg2AAAAFklEQVR42mP4z8BAEmIY1TCqYfhqAACQ+f8B8u7oVwAAAABJRU5ErkJggg==";

pub fn draw(path: &str) -> Step {
    Step::Shell(format!("echo {PNG} | base64 -d > {path}"))
}

/// Opens a file with the CLI's own tool.
pub fn open(cli: &str, path: impl AsRef<Path>) -> Step {
    let path = path.as_ref();
    match cli {
        "codex" if path.extension().unwrap() == "png" => {
            Step::Call(&["view_image"], json!({"path": path}))
        }
        "codex" => Step::Shell(format!("cat {}", path.display())),
        "claude" => Step::Call(&["Read"], json!({"file_path": path})),
        "gemini" => Step::Call(&["read_file"], json!({"file_path": path})),
        "opencode" => Step::Call(&["read"], json!({"filePath": path})),
        _ => Step::Call(&["read"], json!({"path": path})),
    }
}

/// Searches the project as the CLI tells its model to.
fn search(cli: &str) -> Step {
    match cli {
        "claude" => Step::Call(&["Grep"], json!({"pattern": "needle", "output_mode": "content"})),
        "gemini" => Step::Call(&["grep_search"], json!({"pattern": "needle"})),
        "opencode" => Step::Call(&["grep"], json!({"pattern": "needle"})),
        _ => Step::Shell("rg needle .".into()),
    }
}

/// Each folder has a needle, and an ignore file that hides it.
const BLINDS: [(&str, &str); 4] = [
    ("one", ".gitignore"),
    ("two", ".ignore"),
    ("three", ".rgignore"),
    ("four", ".git/info/exclude"),
];

fn a_tester_sees_its_screenshot_its_grants_and_ignored_files(cli: &str) {
    let world = world_with_clis();
    for (folder, blind) in BLINDS {
        world.host(&format!("git init --quiet {folder}"));
        world.write(format!("{folder}/{blind}"), "*.txt\n");
        world.write(format!("{folder}/hay.txt"), format!("needle-{folder}\n"));
    }
    assert_eq!(world.host("rg needle . || echo blind"), "blind");
    world.write(".gitignore", "*.txt\n");
    let ignored = world.write("ignored.txt", "ignored-words\n");
    let granted = world.write(world.root.join("notes/deep/note.txt"), "granted-words\n");
    for path in ["notes/GEMINI.md", "notes/deep/GEMINI.md"] {
        world.write(world.root.join(path), "planted-words\n");
    }
    let shot = "/coldroom/evidence/shot.png";
    let steps = vec![
        draw(shot),
        open(cli, shot),
        open(cli, granted),
        open(cli, ignored),
        search(cli),
        Step::Shell("grep -rh needle . | tr a-z A-Z".into()),
        answer(TESTER),
    ];
    let model =
        Model::start(move |role| if role == TESTER { steps.clone() } else { vec![answer(role)] });
    world.write(world.root.join("vault/deep/note.txt"), "");
    let vault = world.root.join("vault");
    let grants = format!("[sandbox]\nro = ['../notes', '../vault/deep']\nhide = [{vault:?}]");
    configure(&world, cli, &model, "loops = 1", &grants);
    for role in [PLANNER, DEVELOPER] {
        add_to_role(&world, role, &format!("harness = 'command'\n{}", small_agent()));
    }
    world.cli(&["loop", "--trust"]).exits(0);

    let last = model.requests().pop().unwrap();
    assert_eq!(last.images(), [PNG]);
    let heard = last.body.to_string();
    for (folder, _) in BLINDS {
        let needle = format!("needle-{folder}");
        assert!(heard.contains(&needle), "its search tool missed {needle}");
        assert!(heard.contains(&needle.to_uppercase()), "its shell's grep missed {needle}");
    }
    assert!(heard.contains("granted-words") && heard.contains("ignored-words"));
    assert!(!heard.contains("planted-words"));
}

#[test]
fn opencode_without_ripgrep_is_told_what_to_install() {
    let mut world = World::new();
    write_program(&world, world.root.join("bin/opencode"), "true");
    world.set_env("PATH", world.root.join("bin"));
    let ask = ["agent", "opencode", "-m", "m", "--base-url", "http://127.0.0.1:1", "-p", "Hello."];
    world.cli(&ask).says("install ripgrep");
    write_program(&world, world.root.join("bin/rg"), "true");
    assert!(!world.cli(&ask).says("printed no final event").stderr.contains("ripgrep"));
}
