//! The calls that a filter cannot judge work as they do outside, and give nothing more.

use crate::world::*;

pub const AUDIT_LEVELS: [&str; 3] = ["off", "writes", "all"];

fn with_script() -> World {
    let world = World::new();
    world.write("errands.py", std::fs::read(fixtures().join("errands.py")).unwrap());
    world
}

fn in_new_directory(mode: &str) -> String {
    format!("cd $(mktemp -d -p .); python3 ../errands.py {mode}")
}

#[test]
fn openat2_and_chmod_of_a_directory_give_what_they_give_outside() {
    let world = with_script();
    let script = in_new_directory("same");
    let outside = world.host(&script);
    assert!(outside.contains("beneath EXDEV") && outside.contains("drwxrwsr-x"), "{outside}");
    for audit in AUDIT_LEVELS {
        assert_eq!(world.sh(DEVELOPER, &["--audit", audit], &script), outside, "{audit}");
    }
    assert_eq!(world.sh(DEVELOPER, &["--fail-on-violation"], &script), outside);
    assert_eq!(world.sh(DEVELOPER, &["--writable-root"], &script), outside);
    let sandbox = crate::embedding::Started::new(&world, &["--name", "box"]);
    assert_eq!(sandbox.exec(&[], &script).ok(), outside);
}

#[test]
fn they_make_no_file_setuid_or_setgid_and_show_nothing_of_init() {
    let world = with_script();
    let expected = "setuid EPERM\nsetgid EPERM\nunnamed EPERM\nchmod EPERM\nfchmod EPERM\n\
        by link EPERM\nby proc EPERM\nsetuid directory EPERM\nsystem EROFS\ninit's maps ENOSYS\n\
        init's program ELOOP\nfifo ENXIO\nown landlock ENOSYS";
    for audit in AUDIT_LEVELS {
        let results = world.sh(DEVELOPER, &["--audit", audit], &in_new_directory("refused"));
        assert_eq!(results, expected, "{audit}");
    }
    assert_eq!(world.host("find . ! -type d -perm /6000"), "");
    assert_ne!(world.host("find . -name 'raced*'"), "");
    world.sh(DEVELOPER, &["--without", "seccomp"], "touch f; chmod g+s f");
    assert_eq!(world.host("find . ! -type d -perm /6000"), "./f");
}

#[test]
fn they_change_nothing_for_a_reader_and_are_reported() {
    let world = World::new();
    let script = "! chmod g+s src && python3 -c 'import ctypes, struct
how = struct.pack(\"QQQ\", 0o1001, 0, 0)
assert ctypes.CDLL(None).syscall(437, -100, b\"src/calc.py\", how, ctypes.c_size_t(24)) < 0'";
    for role in [PLANNER, TESTER] {
        let (done, report) = world.report(role, &[], script);
        done.exits(0);
        let seen = report["violations"].as_array().unwrap();
        let targets: Vec<_> = seen.iter().map(|seen| seen["target"].as_str().unwrap()).collect();
        let expected = ["src", "src/calc.py"].map(|path| world.workspace.join(path));
        assert_eq!(targets, expected.each_ref().map(|path| text(path)));
    }
    assert_eq!(world.read("src/calc.py"), SOURCE);
    assert_eq!(world.host("find . -perm /6000"), "");
    let (_, report) = world.report(DEVELOPER, &[], "chmod g+s src src/calc.py");
    assert_eq!(report["violations"].as_array().unwrap().len(), 1);
    assert_eq!(world.host("find . -perm /6000"), "./src");
}

#[test]
fn a_tree_that_a_group_shares_can_be_copied_and_changed() {
    let world = World::new();
    world.host("chmod g+s . src");
    let script = "rm -rf a b c r; chmod -R u+w .; cp -a src a; mkdir b; tar c src | tar xp -C b
        python3 -c 'import shutil; shutil.copytree(\"src\", \"c\")'
        git init -q --bare --shared=group r; test -g a -a -g b/src -a -g c -a -g r/refs";
    world.sh(DEVELOPER, &["--fail-on-violation"], script);
    world.sh(DEVELOPER, &["--audit", "off"], script);
}

#[test]
fn where_no_listener_can_be_had_they_are_refused() {
    let world = World::new();
    let host = crate::doctor::supervised(&world);
    let mut command = host(&["run", "--", "chmod", "g+s", "src"]);
    world.run(&mut command, "").exits(1).says("Operation not permitted");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_program_is_explained() {
    let world = World::new();
    // It calls exit(0), and traps if that returns.
    world.write("old.s", ".globl _start\n_start: mov $1, %eax; xor %ebx, %ebx; int $0x80; ud2\n");
    world.host("as --32 -o old.o old.s; ld -m elf_i386 -o old old.o");
    // A kernel that cannot run such programs says so itself.
    if world.host("./old 2> /dev/null && echo runs || true") != "runs" {
        return;
    }
    for audit in AUDIT_LEVELS {
        let done = world.cli(&["run", "--audit", audit, "--", "sh", "-c", "./old"]);
        assert_ne!(done.says("32-bit programs cannot run").says("old").code, 0);
        let as_ldd_does = "cp old /tmp/ld-linux.so.2; said=$(/tmp/ld-linux.so.2 --version) || true";
        let done = world.cli(&["run", "--audit", audit, "--", "sh", "-c", as_ldd_does]);
        assert!(!done.exits(0).stderr.contains("32-bit"), "{done:?}");
    }
}
