//! `coldroom qa --base`.

use coldroom::{ErrorKind, Qa, Store};
use serde_json::{Value, json};

use super::{TWO_MORE, functions, python};
use crate::hoh::script::each;
use crate::world::{CANARY, Done, TESTER, World, binary, text};

const COMMIT: &str = "git add -A; git -c user.name=a -c user.email=a@example.test commit -qm base";
const TESTS: &str = "PYTHONPATH=src python3 -S tests/all.py";

/// A repository whose commit tests `add`, and whose working tree has `double` and `triple` too.
fn world() -> World {
    let world = World::new();
    world.write("tests/all.py", "from calc import *\nassert add(1, 2) == 3\n");
    world.write(".gitattributes", "tests export-ignore\n");
    world.host(&format!("git init -q; {COMMIT}; {TWO_MORE}"));
    world
}

fn review(world: &World, script: &str) -> (Done, Value) {
    world.report(TESTER, &["--base", "HEAD"], script)
}

#[test]
fn it_says_whether_the_tests_notice_and_what_they_miss_and_the_receipt_binds_that() {
    let world = world();
    let (done, report) = review(&world, TESTS);
    done.exits(121).says("not proven: the command also passes with double (src/calc.py:3), triple");
    assert_eq!((&report["verdict"], &report["proven"]), (&json!("pass"), &json!(false)));
    assert_eq!(report["proof"]["base_tests"], "unchanged");

    let (done, report) = review(&world, "exit 3");
    assert_eq!((done.code, &report["proven"], &report["proof"]), (3, &json!(false), &Value::Null));

    world.host("echo 'assert double(2) == 4; triple(2)' >> tests/all.py");
    let (done, report) =
        world.report(TESTER, &["--base", "HEAD", "--receipt", "../receipt"], TESTS);
    done.exits(0).says("untested:\n  triple (src/calc.py:5)");
    assert_eq!(functions(&report["proof"]["trials"]["untested"]), json!(["triple"]));
    assert_eq!(report["proof"]["base_tests"], "pass");
    let signed = world.cli(&["verify", "../receipt", "--json"]).json();
    assert_eq!(signed["statement"]["predicate"]["report"]["proof"], report["proof"]);
    assert!(world.cli(&["verify", "../receipt"]).ok().contains("proven     true"));

    world.cli(&["gc", "--older-than", "1ms"]).ok();
    world.cli(&["verify", report["proof"]["control"]["base"].as_str().unwrap()]).ok();
}

#[test]
fn an_edited_test_shows_and_a_new_one_does_not() {
    let world = world();
    world.host("sed -i 's/a + b/a * b/' src/calc.py; sed -i 's/== 3/== 2/' tests/all.py");
    let (done, report) = review(&world, TESTS);
    done.exits(0).says("THE BASE'S TESTS FAIL");
    assert_eq!(report["proof"]["base_tests"], "fail");
    assert_eq!(report["proof"]["changed_tests"], json!(["tests/all.py"]));

    world.write("tests/new.py", "from calc import *\nassert double(1) == 2\n");
    let (_, report) = review(&world, "PYTHONPATH=src python3 tests/new.py");
    assert_eq!(report["proof"]["base_tests"], "pass");
    let (_, report) = review(&world, &format!("PYTHONPATH=src python3 tests/new.py; {TESTS}"));
    assert_eq!(report["proof"]["base_tests"], "fail");
    let (_, report) = review(&world, "cd tests; PYTHONPATH=../src python3 new.py");
    assert_eq!(report["proof"]["base_tests"], "unknown");
}

#[test]
fn a_command_that_objects_only_to_the_text_of_a_control_proves_nothing() {
    let world = world();
    world.host("sha256sum src/calc.py > sums");
    let (done, report) = review(&world, "sha256sum -c sums");
    done.exits(121).says("no usable control");
    assert_eq!(report["proof"]["control"]["result"], "unusable");
}

#[test]
fn a_control_that_does_not_build_gives_way_to_a_plain_one_and_each_has_its_own_build() {
    let world = World::new();
    let base = world.cli(&["freeze"]).ok();
    // A typedef hides that the function has no value.
    world.write("set.c", "typedef void VOID;\nVOID set(int *n) { *n = 0; }\n");
    world.write(
        "tests/main.c",
        "void set(int *);\nint main(void) { int n = 1; set(&n); return n; }\n",
    );
    let flags = ["--base", &base, "--build", "cc -o main set.c tests/main.c"];
    world.report(TESTER, &flags, "./main").0.exits(0).says("plain control");
    world.report(TESTER, &flags, "test -x main").0.exits(121);
}

#[test]
fn a_build_that_evaluates_a_disabled_function_notices_it() {
    let mut world = world();
    world.show_rust();
    world.host(COMMIT);
    world
        .write("lib.rs", "const fn two() -> usize { 2 }\npub static PAIR: [u8; two()] = [1, 2];\n");
    let flags = ["--base", "HEAD", "--build", "rustc --crate-type lib lib.rs"];
    world.report(TESTER, &flags, "test -f liblib.rlib").0.exits(0);
}

#[test]
fn inline_tests_follow_a_file_that_is_moved_and_show_if_it_is_deleted() {
    let mut world = World::new();
    world.show_rust();
    let module = "pub fn f() -> u8 {\n 1\n}\n#[test]\nfn t() {\n assert_eq!(f(), 1);\n}\n";
    world.write("a.rs", module);
    world.write("lib.rs", "pub mod a;\n");
    world.host(&format!("git init -q; {COMMIT}"));
    let tests = "rustc --test -o /tmp/tests lib.rs && /tmp/tests";
    for (change, result, file) in [
        ("mkdir a; sed s/1/9/ a.rs > a/mod.rs; rm a.rs", "fail", "a/mod.rs"),
        ("mv a/mod.rs b.rs; sed -i s/a/b/ lib.rs", "fail", "b.rs"),
        ("rm b.rs; : > lib.rs", "pass", "a.rs"),
    ] {
        world.host(change);
        let proof = &review(&world, tests).1["proof"];
        assert_eq!(
            (&proof["base_tests"], &proof["changed_tests"]),
            (&json!(result), &json!([file]))
        );
    }
}

#[test]
fn a_changed_file_without_functions_is_listed_beside_the_functions_and_proves_nothing() {
    let world = world();
    world.write("src/rates.py", "RATE = 5\n");
    let (_, report) = review(&world, &python("assert double(1) + triple(1) == 5"));
    assert_eq!(
        each(&report["proof"]["trials"]["untested"]["code"], "path"),
        json!(["src/rates.py"])
    );
    review(&world, &python("from rates import RATE")).0.exits(121);
}

#[test]
fn a_spent_budget_leaves_functions_untried_and_not_untested() {
    let world = world();
    let flags = ["--base", "HEAD", "--trial-budget", "1ms"];
    let (done, report) = world.report(TESTER, &flags, &python("assert double(1) == 2"));
    done.exits(0).says("--trial-budget");
    let trials = &report["proof"]["trials"];
    assert_eq!(trials["untested"]["count"], 0);
    assert!(functions(&trials["untried"]).as_array().unwrap().contains(&json!("triple")));
}

#[test]
fn the_user_can_say_which_files_are_tests() {
    let world = world();
    world.write(
        "src/verify.py",
        "import calc\ndef main():\n    assert calc.double(1) == 2\nmain()\n",
    );
    let script = "python3 src/verify.py";
    review(&world, script).0.exits(121).says("main (src/verify.py:2)");
    world.report(TESTER, &["--base", "HEAD", "--test-files", "verify.py"], script).0.exits(0);
    world.report(TESTER, &["--test-files", "verify.py"], script).0.exits(0).says("has no effect");
}

#[test]
fn a_base_is_a_revision_a_candidate_or_a_directory_and_never_a_guess() {
    let world = world();
    world.host("git clone -q . ../before; git branch twin; mkdir twin");
    let id = world.cli(&["freeze", "../before"]).ok();
    let doubles = python("assert double(1) == 2");
    for base in ["HEAD", "twin^0", "../before", &id, &id[7..19]] {
        let (done, report) = world.report(TESTER, &["--base", base], &doubles);
        assert_eq!(report["proof"]["control"]["base"], id, "{base}: {done:?}");
    }
    world
        .cli(&["qa", "--base", "twin", "--", "true"])
        .exits(125)
        .says("both a directory and a git revision");
    for missing in ["HEAD~5", "--output=x", ""] {
        let done = world.cli(&["qa", &format!("--base={missing}"), "--", "true"]);
        done.exits(125).says("is no git revision");
    }
}

#[test]
fn a_subdirectory_and_a_linked_worktree_have_their_bases_and_ignored_files_are_no_change() {
    let world = world();
    world.host("git worktree add -q ../linked; cp src/calc.py ../linked/src; echo made.py >> .git/info/exclude");
    for (workspace, folder) in [("src", "src"), ("../linked", "../linked/src")] {
        world.write(format!("{folder}/made.py"), "def made():\n    return 1\n");
        let (done, report) = world.report(TESTER, &["--base", "HEAD", "-w", workspace], "true");
        let disabled = &report["proof"]["control"]["disabled"];
        assert_eq!(functions(disabled), json!(["double", "triple"]), "{done:?}");
    }
}

#[test]
fn the_repositorys_own_commands_never_run_on_the_host() {
    let world = world();
    let script = format!("echo planted > {}; cat", text(&world.canary));
    world.host(&format!(
        "echo '* filter=x' > .git/info/attributes; git config filter.x.smudge '{script}'"
    ));
    review(&world, &python("assert double(1) == 2")).0.exits(0);
    assert_eq!(world.read(&world.canary), CANARY);

    world.host("rm tests/all.py; git checkout -q tests/all.py");
    assert_eq!(world.read(&world.canary), "planted\n");
}

#[test]
fn the_evidence_is_that_of_the_run_on_the_candidate() {
    let world = world();
    world.write("../evidence/input", "4");
    let script = python("print(double(2))")
        + " | tee $COLDROOM_EVIDENCE/output | grep -xf $COLDROOM_EVIDENCE/input";
    world.report(TESTER, &["--base", "HEAD", "--evidence", "../evidence"], &script).0.exits(0);
    assert_eq!(world.read("../evidence/output"), "4\n");
}

#[test]
fn the_library_proves_with_the_program_that_it_is_shown() {
    const NAME: &str = "proof::review::the_library_proves_with_the_program_that_it_is_shown";
    // A test may not set a variable of its own process, so it starts itself again.
    if std::env::var_os("HOST_SECRET").is_none() {
        let world = World::new();
        let mut again = world.command(std::env::current_exe().unwrap());
        again.args(["--exact", NAME, "--nocapture"]).env("COLDROOM_BIN", "/bin/true");
        world.run(&mut again, "").exits(101).says("the parser did not start");
        assert!(world.run(again.env("COLDROOM_BIN", binary()), "").ok().contains("1 passed"));
        return;
    }
    let world = world();
    world.host("git clone -q . ../before");
    let store = Store::open(&world.store).unwrap();
    let base = store.freeze(world.root.join("before")).unwrap();
    let qa = || Qa::new(&store.freeze(&world.workspace).unwrap()).base(&base);
    let report = qa().command(["sh", "-c", &python("assert double(1) == 2")]).run().unwrap();
    let proof = report.qa().unwrap().proof().unwrap();
    assert_eq!((report.proven(), proof.untested()[0].function()), (Some(true), Some("triple")));
    assert_eq!(qa().command(["true"]).run().unwrap().exit_status(), 121);
    assert_eq!(qa().start().err().unwrap().kind(), ErrorKind::Invalid);
}

#[test]
fn a_file_past_the_parsers_limits_is_reverted_whole() {
    let world = world();
    world.host(COMMIT);
    world.write("deep.js", format!("x = {}1{}", "[".repeat(200_000), "]".repeat(200_000)));
    world.write("long.py", "def f(): pass\n".repeat(200_000));
    let (_, report) = review(&world, TESTS);
    assert_eq!(functions(&report["proof"]["control"]["disabled"]), json!([null, null]));
}
