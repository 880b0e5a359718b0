//! See [`crate::fuzz`].

use std::path::Path;

use super::dockerfile::Dockerfile;
use super::ignore::Ignore;
use super::scope::Arguments;
use super::settings::Settings;
use super::step::Change;
use super::words::{self, Budget, Expander};
use super::{plan, tree};

/// A plan has each stage after those that it uses, and no destination outside its image.
pub(crate) fn dockerfile(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).replace('\0', "");
    for text in [format!("FROM base\n{text}"), text] {
        let Ok(file) = Dockerfile::parse("Dockerfile", &text) else { continue };
        let describe = &mut |_: &str| Ok(Some(Settings::default()));
        let Ok(plan) = plan::make(&file, &Arguments::new(), None, describe) else { continue };
        assert_eq!(plan.stages.last().map(|stage| stage.index + 1), Some(file.stages.len()));
        for (position, stage) in plan.stages.iter().enumerate() {
            let mut origins = vec![&stage.base];
            for step in &stage.steps {
                if let Some((Change::Copy(copy), _)) = &step.change {
                    assert_eq!(copy.destination, tree::clean(&copy.destination));
                    origins.extend(&copy.from);
                }
            }
            for origin in origins {
                if let super::step::Origin::Stage(index) = origin {
                    assert!(plan.stages[..position].iter().any(|earlier| earlier.index == *index));
                }
            }
        }
    }
}

/// Expansion is bounded, a value is never expanded again, and escaped text stays as it is.
pub(crate) fn variables(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if text.len() > words::MAX_WORD {
        return;
    }
    let lookup = |name: &str| (name == "a").then_some(&*text);
    let budget = Budget::new();
    let expander = Expander { escape: '\\', budget: &budget, lookup: &lookup };
    let expand = |text: &str| expander.word(text);
    assert_eq!(expand("${b:-\"$a\"}").unwrap(), text);
    let escaped: String = text.chars().flat_map(|c| ['\\', c]).collect();
    assert_eq!(expand(&escaped).unwrap(), text);
    assert!(expand(&text).unwrap_or_default().len() <= words::MAX_WORD);
    assert!(words::split(&escaped, '\\').len() <= 1);
}

/// The first line is a path, and the rest a `.dockerignore`. No exception is missed by skipping a
/// directory, and a last line decides.
pub(crate) fn dockerignore(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (path, patterns) = text.split_once('\n').unwrap_or_default();
    let path = tree::clean(path);
    let Ok(ignore) = Ignore::parse("", patterns) else { return };
    if !ignore.excludes(&path) {
        let above = path.ancestors().skip(1).filter(|above| *above != Path::new(""));
        for directory in above.filter(|directory| ignore.excludes(directory)) {
            assert!(ignore.may_include_beneath(directory));
        }
    }
    for (last, is_excluded) in [("**", true), ("!**", false)] {
        if let Ok(ignore) = Ignore::parse("", &format!("{patterns}\n{last}")) {
            assert_eq!(ignore.excludes(&path), is_excluded);
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn any_instructions_are_planned_or_refused(text in concat!(
        r"((FROM [ab]( AS [ab])?|COPY( --from=[ab01])? (<<a|\.\./a) [./a]{1,4}|RUN (cat )?<<-?a|a|",
        r#"(ARG|ENV|WORKDIR|EXPOSE|CMD) [a1=$\[\]{}"\\ é]{1,6})\n){0,5}"#,
    )) {
        dockerfile(text.as_bytes());
    }

    #[test]
    fn any_word_expands_within_its_limits(text in r#"(\$\{[ab]|[$}:+?#%/*'"\\aé -]){0,10}"#) {
        variables(text.as_bytes());
    }

    #[test]
    fn no_exception_is_missed(text in r"[ab](/[ab]){0,3}(\n!?(a|b|/|\*|\*\*|\?|\[\^?a\]|\.){1,4}){0,4}") {
        dockerignore(text.as_bytes());
    }
}
