//! `coldroom report --html` and `coldroom issues`.

use serde_json::{Value, json};

use crate::hoh::script::*;

const MARKUP: &str = "\"><script>alert(77)</script>\u{202e}\u{1b}[2J";
/// A GIF of one pixel.
const PICTURE: &str = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==";

/// Three loops with a regression, a screenshot, a violation, and markup wherever an agent writes.
fn eventful() -> (Project, Value) {
    let project = Project::new(3);
    let gap = with(bare("adds"), "claim", json!(MARKUP.repeat(12)));
    project
        .plans(0, plan(MARKUP))
        .develops(1, &format!("{BREAK}; echo '<script>' > '<img src=x>'"));
    project.tests(1, "echo x >> src/calc.py", qa([], [gap])).develops(2, MEND).develops(3, BREAK);
    let shots = format!(
        r#"cd "$COLDROOM_EVIDENCE"; echo {PICTURE} | base64 -d > a.gif; echo '<svg onload=x>' > b.png"#
    );
    let claims = [by_file("looks", "a.gif"), by_file("fake", "b.png")];
    let summary = project.tests(3, &shots, qa(claims, [])).run_loops(&[]);
    project.cli(&["report", summary["run"].as_str().unwrap(), "--html", "../run.html"]).ok();
    (project, summary)
}

#[test]
fn the_page_and_the_table_show_the_run_and_keep_agent_text_as_text() {
    let (project, summary) = eventful();
    let page = project.read("../run.html");
    let row = page.lines().find(|line| line.contains(">adds <span")).unwrap();
    let marks: Vec<_> =
        row.split("<td class=\"").skip(1).flat_map(|c| c.split('"').next()).collect();
    assert_eq!(marks, ["gap", "proven", "regressed"]);
    let diff = r#"<span class="more">+    return a - b</span>"#;
    assert_has(&page, &["opened in 1, closed in 2, reopened in 3", diff, "denied", "alert(77)"]);
    assert_eq!((page.matches("<img").count(), page.matches(PICTURE).count()), (1, 1));
    for absent in ["<script", "<svg", "\u{202e}", "\u{1b}", "could not be verified"] {
        assert!(!page.contains(absent), "{absent}");
    }

    let table = project.cli(&["issues", "--open"]).ok();
    let words: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(8).collect();
    assert_eq!(words, ["1", "open", "major", "regression", "1", "3", "1", "adds"]);
    assert_eq!(project.cli(&["issues", "--json"]).json()["issues"], summary["issues"]);

    project.write(run_dir(&summary).join("loop-3/tester-1/evidence/a.gif"), "GIF89a, swapped");
    project.cli(&["report", "--html", "../run.html"]).exits(0).says("a.gif");
    let page = project.read("../run.html");
    assert!(page.contains("could not be verified") && !page.contains("<img"));
}

mod needs_chromium {
    use super::*;
    use crate::world::PLANNER;

    #[test]
    #[ignore]
    fn the_page_fits_a_phone_and_its_picture_loads() {
        let (project, _) = eventful();
        project.host("sed 's/<details/<details open/' ../run.html > run.html");
        let measure = "document.write('wide ' + frames[0].document.body.parentNode.scrollWidth \
                       + ', picture ' + frames[0].document.images[0].naturalWidth)";
        let frame = format!(r#"<iframe src=run.html width=360 height=700 onload="{measure}">"#);
        project.write("phone.html", frame);
        let browse = "chromium --headless --no-sandbox --disable-gpu --hide-scrollbars \
                      --allow-file-access-from-files --dump-dom phone.html";
        assert_has(&project.sh(PLANNER, &[], browse), &["wide 360, picture 1"]);
    }
}
