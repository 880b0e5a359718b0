use std::collections::BTreeMap;

use super::counts::Counts;
use super::*;

fn outcome(status: i32, passed: u64, failed: u64, denied: &[&str]) -> Outcome {
    Outcome {
        status,
        counts: Counts { passed, failed, skipped: 0 },
        denied: denied.iter().map(|denial| denial.to_string()).collect(),
        advice: String::new(),
    }
}

#[test]
fn any_difference_fails_but_the_known_one() {
    let outside = outcome(0, 5, 0, &[]);
    let differing = outcome(1, 4, 1, &["write /a"]);
    let known = Difference {
        result: Some(differing.result()),
        denied: vec!["write /a".into()],
        reason: String::new(),
    };
    assert!(compare(&outside, &outside, None).is_ok());
    assert!(compare(&outside, &differing, Some(&known)).is_ok());
    assert!(compare(&outside, &differing, None).is_err());
    assert!(compare(&outside, &outside, Some(&known)).is_err());
    for other in [
        outcome(123, 5, 0, &[]),
        outcome(0, 4, 0, &[]),
        outcome(0, 5, 0, &["write /a"]),
        outcome(1, 4, 1, &["write /a", "write /ab"]),
    ] {
        assert!(compare(&outside, &other, None).is_err());
        assert!(compare(&outside, &other, Some(&known)).is_err());
    }
    let empty = outcome(0, 0, 0, &[]);
    assert!(compare(&empty, &empty, None).is_err());
}

#[test]
fn the_catalog_is_whole_and_the_docs_follow_it() {
    let catalog = Catalog::read().unwrap();
    let docs = std::fs::read_to_string(cargo::checkout().join("docs/compatibility.md")).unwrap();
    let mut languages = BTreeMap::<&str, usize>::new();
    for project in &catalog.projects {
        let Project { name, version, .. } = project;
        *languages.entry(&project.language).or_default() += 1;
        catalog.installer(project).unwrap();
        assert_eq!(catalog.runner(project).unwrap().count("").unwrap().passed, 0);
        assert!(docs.contains(&format!("| {name} {version} |")), "{name}");
        for difference in project.differs.values() {
            assert!(docs.contains(&difference.reason), "{name}");
        }
    }
    assert!(catalog.projects.len() >= 30);
    assert!(languages.len() >= 7 && languages.values().all(|&count| count >= 4), "{languages:?}");
}
