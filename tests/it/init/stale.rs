//! What `init` proposes passes on honest code, and fails on broken code whose old output is there.

use super::{checks, config};
use crate::world::{TESTER, World, text};

/// Whether the checks pass under `qa`, with the `[sandbox]` table as the policy.
#[track_caller]
fn passes(world: &World) -> bool {
    let policy = world.root.join("policy.toml");
    world.write(&policy, config(world)["sandbox"].as_table().unwrap().to_string());
    let checks = checks(world);
    assert!(!checks.is_empty());
    checks.iter().all(|check| {
        let (done, report) = world.report(TESTER, &["--policy", text(&policy)], check);
        println!("{check}: {done:?}");
        assert_ne!(report["verdict"], "void");
        report["verdict"] == "pass"
    })
}

#[track_caller]
fn notices(world: &World, bug: &str) {
    assert!(passes(world));
    world.host(bug);
    assert!(!passes(world));
}

const CALC_TEST: &str = "import unittest, calc\nclass T(unittest.TestCase):\n    \
    def test(self) -> None: self.assertEqual(calc.add(2, 1), 3)\n";

#[test]
fn a_src_layout_is_tested_and_not_its_installed_copy() {
    let world = World::new();
    world.write("pyproject.toml", "[project]\nname = 'My.Calc'");
    world.write("tests/test_calc.py", CALC_TEST);
    world.host(
        "python3 -m venv --without-pip tools/py; cp src/calc.py tools/py/lib/*/site-packages
         cd tools/py/lib/*/site-packages; mkdir my_calc-1.dist-info
         echo calc.py,, > my_calc-1.dist-info/RECORD",
    );
    world.cli(&["init"]).ok();
    assert!(world.read("coldroom.toml").contains("site-packages/calc.py"));
    notices(&world, "sed -i 's/+/-/' src/calc.py");
}

#[test]
fn an_environment_works_whose_python_is_out_of_sight() {
    for place in ["venv", "~/envs/app; ln -s ~/envs/app .venv"] {
        let world = World::new();
        world.write("setup.py", "");
        world.write("tests/test_calc.py", CALC_TEST);
        world.host(&format!(
            r#"python=$(readlink -f /usr/bin/python3); name=${{python##*/}}
               mkdir -p ~/py/bin ~/py/lib/$name ~/links; cp $python ~/py/bin
               ln -s /usr/lib/$name/* ~/py/lib/$name; ln -s ~/py/bin/$name ~/links/python3
               ~/links/python3 -m venv --without-pip {place}"#
        ));
        world.cli(&["init"]).ok();
        assert!(passes(&world));
        world.host("sed -i '/^ro = \\[$/,/^]/d; /^ro = /d' coldroom.toml");
        assert!(!passes(&world));
    }
}

#[test]
fn a_forged_environment_gets_no_grant() {
    let world = World::new();
    world.host(
        r#"touch setup.py; mkdir -p .venv/bin; ln -s "$PWD/../outside/canary" .venv/bin/python
           echo "home = $PWD/../outside" > .venv/pyvenv.cfg"#,
    );
    world.cli(&["init"]).ok();
    assert_eq!(config(&world)["sandbox"].get("ro"), None);
}

#[test]
fn a_make_project_is_built_anew_and_keeps_what_it_cannot_build() {
    let world = World::new();
    world.write(
        "Makefile",
        "NAME := calc\nTESTS = $(patsubst %.c,%,$(wildcard t/*.c))\n\
         $(NAME): obj/main.o obj/add.o\n\t$(CC) -o $@ $^ blob.o\n\
         obj/%.o: %.c config.h | obj\n\t$(CC) -MMD -c -o $@ $<\nobj:\n\tmkdir obj\n\
         config.h: config.def.h\n\tcp $< $@\n\
         other: t/unit.c\n\t$(CC) $< -o t/$@\n\
         test: $(NAME) $(TESTS) other\n\t./calc && t/unit > log\n.PHONY: test\n",
    );
    world.write("main.c", "int add(void), blob(void); int main(void) { return add() + blob(); }");
    world.write("add.c", "#include \"config.h\"\nint add(void) { return ZERO; }");
    world.write("t/unit.c", "int main(void) { return 0; }");
    world.host(
        "echo 'int blob(void) { return 0; }' | cc -xc -c -o blob.o -
         touch config.def.h; echo '#define ZERO 0' > config.h; mkdir conf.d",
    );
    world.cli(&["init"]).exits(0).says("config.h");
    assert_eq!(config(&world)["sandbox"]["include"], vec!["blob.o", "conf.d"].into());
    // The Developer builds only now.
    world.host("make test");
    assert!(world.read("coldroom.toml").contains("/t/other"));
    notices(&world, "sed -i 's/ZERO/1/' add.c");
    world.host("sed -i 's/1/ZERO/' add.c");
    notices(&world, "sed -i 's/0/1/' t/unit.c");
}

#[test]
fn typescript_output_is_left_out_and_handwritten_code_is_not() {
    for (options, left_out) in [
        ("// a comment\n\"outDir\": \"./lib/\",", "lib/a.js"),
        ("\"outDir\": \"src\"", ""),
        ("\"noEmit\": true", ""),
        ("", "src/a.js"),
    ] {
        let world = World::new();
        world.write("package.json", r#"{"scripts": {"build": "tsc", "test": "node --test"}}"#);
        world.write("tsconfig.json", r#"{"extends": "./base"}"#);
        world.write("base.json", format!("{{\"compilerOptions\": {{{options}}}}}"));
        let files = ["src/a.ts", "src/a.js", "src/own.js", "lib/a.js", "lib/by/hand/a.js"];
        files.iter().for_each(|file| _ = world.write(file, ""));
        world.cli(&["init"]).ok();
        let mut sandbox = config(&world)["sandbox"].as_table().unwrap().clone();
        assert_eq!(sandbox.remove("build").is_some(), !left_out.is_empty());
        let policy = world.write(world.root.join("policy.toml"), sandbox.to_string());
        let missing = format!("for f in {}; do test -e $f || echo $f; done", files.join(" "));
        assert_eq!(world.sh(TESTER, &["--policy", text(&policy)], &missing), left_out);
    }
}

mod needs_extensions {
    use super::*;

    #[test]
    #[ignore]
    fn a_c_extension_is_built_anew_and_other_libraries_stay() {
        let plain = "cc -shared -fPIC -o pkg/_c.so pkg/_c.c";
        let tagged = ".venv/bin/python setup.py -q build_ext --inplace";
        for (build, name) in [(plain, "_c.so"), (tagged, "_c.*.so")] {
            let world = World::new();
            world.write("pkg/__init__.py", "");
            world.write("pkg/_c.c", "int f(void) { return 1; }");
            world.write(
                "setup.py",
                "from setuptools import setup, Extension\n\
                 setup(name='p', packages=['pkg'], ext_modules=[Extension('pkg._c', ['pkg/_c.c'])])",
            );
            world.write(
                "tests/test_c.py",
                format!(
                    "import ctypes, glob, unittest\nclass T(unittest.TestCase):\n    \
                     def test(self) -> None:\n        \
                     for path in './pkg/{name}', './pkg/libprebuilt.so', '.venv/other.so':\n            \
                     self.assertEqual(ctypes.CDLL(glob.glob(path)[0]).f(), 1)\n"
                ),
            );
            world.host(&format!(
                "rm -r src; python3 -m venv --without-pip --system-site-packages .venv; {build}
                 cp pkg/{name} .venv/other.so; cp .venv/other.so pkg/libprebuilt.so"
            ));
            world.cli(&["init"]).ok();
            notices(&world, "sed -i s/1/2/ pkg/_c.c");
        }
    }
}
