//! Projects with a makefile. make goes by file times, and all of a candidate's are equal.

mod makefile;

use std::collections::BTreeSet;

use self::makefile::{Rule, UNKNOWN};
use super::proposal::{COMPILED, IN_A_COPY, Proposal, is_data};
use super::tree::{Tree, extension, file_name, inside, parent, quoted, stem};

const NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const COMPILERS: [&str; 11] =
    ["cc", "gcc", "c++", "g++", "clang", "clang++", "ar", "ld", "gfortran", "javac", "rustc"];
const LINT_TARGETS: [&str; 6] = ["lint", "format", "fmt", "style", "tidy", "check-format"];
const MOST_MAKEFILES: usize = 200;

pub(super) fn propose(tree: &Tree, proposal: &mut Proposal) {
    // CMake's makefiles are its own affair.
    if proposal.checks.iter().any(|check| check.id == "cmake") {
        return;
    }
    if tree.has("Makefile.am") || tree.has("configure") && tree.has("Makefile.in") {
        return propose_autotools(tree, proposal);
    }
    let Some(name) = NAMES.into_iter().find(|name| tree.has(name)) else { return };
    let rules = makefile::rules(tree, "", name);
    let test = ["test", "check", "tests"].into_iter().find(|goal| has_rule(&rules, goal));
    let before_tests = reached(&rules, test.unwrap_or_default());
    let linters = LINT_TARGETS.into_iter().filter(|target| before_tests.contains(target));
    let mut options: String = linters.map(|target| format!(" -o {target}")).collect();

    let outputs = Outputs::of(tree);
    let is_alone = proposal.checks.is_empty();
    if !outputs.compiles {
        // Beside another test command, this is nearly always a wrapper of it.
        if let Some(test) = test.filter(|_| is_alone) {
            proposal.check("make", format!("make {test}{options}"));
        }
        return;
    }
    outputs.exclude(tree, proposal);
    if proposal.checks.iter().any(|check| matches!(check.id.as_str(), "go" | "cargo")) {
        // These build what they test.
        return;
    }
    for file in &outputs.kept {
        options += &format!(" -o {}", quoted(file));
        proposal.warnings.push(format!(
            "make can write {file}, but it may be source, so it is not remade: if it is output, \
             exclude it and drop its `-o`"
        ));
    }
    let mut targets = rules.iter().flat_map(|rule| &rule.targets);
    let default = targets.find(|target| !target.starts_with('.') && !target.contains('%'));
    let by_default = reached(&rules, default.map_or("", String::as_str));
    let is_output = |target: &&&str| outputs.files.contains(**target);
    if !test.is_some_and(|test| by_default.contains(test)) {
        let goal = if has_rule(&rules, "all") && !reached(&rules, "all").contains("test") {
            " all"
        } else {
            ""
        };
        proposal.build.push(format!("make{goal} -B{options}"));
    } else if by_default.iter().any(|target| is_output(&target)) {
        let goals = Vec::from_iter(by_default.iter().filter(is_output).map(|goal| quoted(goal)));
        proposal.build.push(format!("make -B{options} -- {}", goals.join(" ")));
    }
    if let Some(test) = test {
        let removals = outputs.made_once.iter().map(|it| format!(" rm -rf -- {} &&", quoted(it)));
        let removals: String = removals.collect();
        proposal.check("make", format!("{IN_A_COPY}{removals} make {test} -B{options}"));
    }
}

/// `make -B` would configure for ever. With no object left, all is built anew without it.
fn propose_autotools(tree: &Tree, proposal: &mut Proposal) {
    Outputs::of(tree).exclude(tree, proposal);
    proposal.exclude.extend(["*.lo", "*.la", ".libs", "*.trs"].map(String::from));
    let generate = if tree.has("configure") { "" } else { " autoreconf -i &&" };
    proposal.check("make", format!("{IN_A_COPY}{generate} ./configure && make check"));
}

fn has_rule(rules: &[Rule], target: &str) -> bool {
    rules.iter().flat_map(|rule| &rule.targets).any(|other| other == target)
}

/// A goal, and all that it depends on.
fn reached<'a>(rules: &'a [Rule], goal: &'a str) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![goal];
    while let Some(target) = pending.pop() {
        if reached.insert(target) {
            let own = rules.iter().filter(|rule| rule.targets.iter().any(|other| other == target));
            pending.extend(own.flat_map(|rule| &rule.prerequisites).map(String::as_str));
        }
    }
    reached
}

/// What the project's makefiles write.
#[derive(Default)]
struct Outputs {
    compiles: bool,
    compiles_java: bool,
    writes_dependencies: bool,
    files: BTreeSet<String>,
    /// Directories whose rule fails if they are there.
    made_once: BTreeSet<String>,
    /// Text files that a rule of the top makefile writes, and that someone may have edited since.
    kept: BTreeSet<String>,
}

impl Outputs {
    fn of(tree: &Tree) -> Self {
        let mut outputs = Self::default();
        let makefiles = tree.files.iter().filter(|file| NAMES.contains(&file_name(file)));
        let mut recurses = false;
        for file in makefiles.filter(|file| !is_data(file)).take(MOST_MAKEFILES) {
            let directory = parent(file);
            if directory.is_empty() || recurses {
                let rules = makefile::rules(tree, directory, file_name(file));
                let mut words = rules.iter().flat_map(|rule| &rule.recipe);
                recurses |= words.any(|word| word.trim_start_matches(['@', '+', '-']) == "make");
                outputs.add(tree, directory, &rules);
            }
        }
        outputs
    }

    fn add(&mut self, tree: &Tree, directory: &str, rules: &[Rule]) {
        let phony = rules.iter().filter(|rule| rule.targets == [".PHONY"]);
        let phony: BTreeSet<&String> = phony.flat_map(|rule| &rule.prerequisites).collect();
        let path = |word: &String| {
            let is_plain = !word.contains(['%', '$', '*', UNKNOWN]) && !phony.contains(word);
            inside(directory, word).filter(|path| is_plain && !path.is_empty())
        };
        let is_source = |path: &str| tree.has(path) && !tree.is_binary(path);
        for rule in rules {
            let runs = |programs: &[&str]| {
                let mut words = rule.recipe.iter().map(|word| word.trim_start_matches(['@', '-']));
                words.any(|word| programs.contains(&file_name(word)))
            };
            let is_compiler =
                runs(&COMPILERS) || rule.recipe.windows(2).any(|it| it == ["go", "build"]);
            let has_input = |kinds: &[&str]| {
                rule.prerequisites.iter().any(|input| kinds.contains(&extension(input)))
            };
            let is_linked = has_input(&["o"]) && rule.recipe.is_empty() && rule.targets != ["all"];
            self.compiles |= is_compiler || has_input(&["o"]);
            self.compiles_java |= runs(&["javac"]);
            self.writes_dependencies |=
                rule.recipe.iter().any(|word| matches!(word.as_str(), "-MD" | "-MMD" | "-MM"));

            let mut written = Vec::new();
            for pair in rule.recipe.windows(2).filter(|pair| is_compiler && pair[0] == "-o") {
                let named = rule.targets.iter().map(|target| pair[1].replace("$@", target));
                written.extend(named.filter_map(|file| path(&file)));
            }
            let targets = Vec::from_iter(rule.targets.iter().filter_map(path));
            let writes_target = rule.recipe.iter().any(|word| word == "$@" || word == "-o$@");
            if is_linked || is_compiler && writes_target {
                written.extend(targets.iter().cloned());
            }
            // A built-in or pattern rule makes a program from the source of its name.
            for program in rule.prerequisites.iter().chain(&rule.targets).filter_map(path) {
                if ["c", "cc", "cpp"].iter().any(|kind| tree.has(&format!("{program}.{kind}"))) {
                    self.compiles = true;
                    written.push(program);
                }
            }
            written.retain(|file| !is_source(file) && !tree.has_directory(file));
            self.files.extend(written);

            for target in targets.into_iter().filter(|_| !rule.recipe.is_empty()) {
                let is_bare = |file: &String| tree.is_binary(file) || extension(file) == "d";
                let is_for_output = runs(&["mkdir"])
                    && rule.recipe.len() <= 3
                    && !tree.has(&target)
                    && tree.beneath(&target).all(is_bare);
                let is_generated = has_input(&["y", "l"]) && !is_compiler;
                let is_new_code =
                    !tree.has(&target) && matches!(extension(&target), "c" | "h" | "cpp");
                if is_for_output && !rule.recipe.iter().any(|word| word == "-p") {
                    self.made_once.insert(target.clone());
                }
                if is_for_output
                    || is_generated
                    || is_new_code
                    || tree.is_binary(&target) && is_compiler
                {
                    self.files.insert(target);
                } else if directory.is_empty() && tree.has(&target) {
                    self.kept.insert(target);
                }
            }
        }
    }

    fn exclude(&self, tree: &Tree, proposal: &mut Proposal) {
        let mut globs = vec!["*.o".to_owned()];
        globs.extend(self.compiles_java.then(|| "*.class".into()));
        globs.extend(self.writes_dependencies.then(|| "*.d".into()));
        let is_output = |file: &str| {
            std::path::Path::new(file)
                .ancestors()
                .any(|it| it.to_str().is_some_and(|it| self.files.contains(it)))
        };
        proposal.exclude_compiled(tree, globs, is_output);
        for file in self.files.iter().filter(|file| extension(file) != "o") {
            proposal.exclude_path(file);
        }
        // What was built by a rule that could not be read.
        let sources = tree.files.iter().filter(|file| COMPILED.contains(&extension(file)));
        let stems: BTreeSet<&str> = sources.map(|file| stem(file)).collect();
        for file in tree.files.iter().filter(|file| !is_data(file)) {
            let name = stem(file);
            let has_source = stems.contains(name) || stems.contains(name.trim_start_matches("lib"));
            if matches!(extension(file), "" | "a" | "so") && has_source && tree.is_binary(file) {
                proposal.exclude_path(file);
            }
        }
    }
}
