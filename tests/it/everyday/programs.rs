//! Large real programs under `qa`.

use crate::world::{TESTER, World};

#[test]
fn a_make_project_builds_in_its_tree() {
    let world = World::new();
    world.write("Makefile", "check: sum\n\t./sum\nsum: main.o add.o\n\t$(CC) -o $@ $^\n");
    world.write("add.c", "int add(int a, int b) { return a + b; }\n");
    let main = r#"int add(int, int), printf(const char *, ...);
                  int main(void) { printf("%d\n", add(2, 3)); }"#;
    world.write("main.c", main);
    assert!(!world.can(TESTER, &[], "make -s check"));
    assert_eq!(world.sh(TESTER, &["--build", "make -s sum"], "make -s check"), "5");
    assert_eq!(world.sh(TESTER, &["--overlay"], "make -s check"), "5");
    assert!(!world.workspace.join("main.o").exists());
}

mod needs_chromium {
    use super::*;
    use crate::world::text;

    #[test]
    #[ignore]
    fn chromium_runs_a_page_and_takes_a_screenshot() {
        let world = World::new();
        world.write("page.html", "<script>document.write('sum ' + (2 + 3))</script>");
        let shots = world.root.join("shots");
        std::fs::create_dir(&shots).unwrap();
        let script = format!(
            "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
             --window-size=320,200 --screenshot={}/page.png --dump-dom page.html",
            text(&shots)
        );
        assert!(world.sh(TESTER, &["--rw", text(&shots)], &script).contains("sum 5"));
        let png = std::fs::read(shots.join("page.png")).unwrap();
        assert_eq!((&png[1..4], &png[16..20]), (&b"PNG"[..], &320u32.to_be_bytes()[..]));
    }
}

mod needs_java {
    use super::*;

    #[test]
    #[ignore]
    fn a_java_program_builds_and_finds_its_home_and_certificates() {
        let world = World::new();
        let source = r#"class Sum { public static void main(String[] args) throws Exception {
            javax.net.ssl.SSLContext.getDefault();
            java.net.InetAddress.getLocalHost();
            System.out.println(2 + 3 + " " + System.getProperty("user.home"));
        } }"#;
        world.write("Sum.java", source);
        let script = "javac -d classes Sum.java; java -cp classes Sum";
        assert_eq!(world.sh(TESTER, &["--scratch", "classes"], script), "5 /coldroom/home");
    }
}

mod needs_godot {
    use super::*;

    #[test]
    #[ignore]
    fn godot_runs_a_script_that_saves_a_game() {
        let world = World::new();
        world.write("project.godot", "config_version=4\n[application]\nconfig/name=\"Sum\"\n");
        let script = "extends SceneTree\nfunc _init():\n\
                      \tprint(\"saved \", ConfigFile.new().save(\"user://game.cfg\") == OK)\n\tquit()\n";
        world.write("sum.gd", script);
        assert!(world.sh(TESTER, &[], "godot3-server -s sum.gd").contains("saved True"));
    }
}

mod needs_cpython {
    use super::*;
    use crate::world::{binary, checkout};

    /// The quick modules. With no module named, the script runs all that docs/hosts.md covers.
    #[test]
    #[ignore]
    fn cpythons_suite_differs_from_bubblewrap_only_as_documented() {
        let mut world = World::new();
        world.patience *= 3;
        let mut compare = world.command("/usr/bin/python3");
        compare.arg(checkout().join("tests/it/everyday/cpython.py")).arg(binary());
        world.run(compare.args(["test_os", "test_posix", "test_shutil", "test_pty"]), "").ok();
    }
}
