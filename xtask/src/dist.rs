//! `cargo xtask dist`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::isolate::User;
use crate::needs::{Need, tools_dir};

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/coldroom"),
    ("fish", "usr/share/fish/vendor_completions.d/coldroom.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_coldroom"),
];

/// Makes the Debian package and the wheel in `target/dist`.
pub(crate) fn run() -> Result<()> {
    let maturin = Need::provide("maturin")?;
    ensure!(maturin.is_met(&User::Caller)?, "dist {}", maturin.advice());
    let out = directory()?;
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fs::create_dir_all(&out)?;
    debian(&cargo::build(&["build", "--release", "--locked"])?.coldroom, &out)?;

    let mut wheel = Command::new(tools_dir()?.join("maturin/bin/maturin"));
    cargo::forget_own_package(&mut wheel);
    // zig links against glibc 2.17, whatever this machine has. maturin finds it through Python.
    wheel.env("CARGO_ZIGBUILD_PYTHON_PATH", tools_dir()?.join("maturin/bin/python"));
    wheel.current_dir(cargo::checkout().join("python"));
    wheel.args(["build", "--release", "--zig", "--compatibility", "manylinux2014"]);
    crate::run(wheel.arg("--out").arg(&out))
}

pub(crate) fn directory() -> Result<PathBuf> {
    Ok(cargo::target_dir()?.join("dist"))
}

fn debian(binary: &Path, out: &Path) -> Result<()> {
    let stage = tempfile::tempdir_in(out)?;
    let root = stage.path().join("root");
    let put = |path: &str, content: &[u8]| -> Result<()> {
        let path = root.join(path);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        Ok(fs::write(path, content)?)
    };
    let own = |path: &str| fs::read(cargo::checkout().join(path));
    put("usr/bin/coldroom", &fs::read(binary)?)?;
    put("usr/share/doc/coldroom/copyright", &own("LICENSE")?)?;
    put("usr/share/coldroom/apparmor/coldroom", &own("packaging/apparmor/coldroom")?)?;
    put("DEBIAN/postinst", &own("packaging/debian/postinst")?)?;
    put("DEBIAN/postrm", &own("packaging/debian/postrm")?)?;
    for (shell, path) in COMPLETIONS {
        put(path, crate::read(Command::new(binary).args(["completions", shell]))?.as_bytes())?;
    }
    let manuals = root.join("usr/share/man/man1");
    crate::run(Command::new(binary).args(["completions", "--man"]).arg(&manuals))?;
    crate::run(Command::new("gzip").arg("-9nr").arg(&manuals))?;

    let version = crate::read(Command::new(binary).arg("--version"))?;
    let architecture = crate::read(Command::new("dpkg").arg("--print-architecture"))?;
    let libc = crate::read(Command::new("getconf").arg("GNU_LIBC_VERSION"))?;
    let last_word = |text: &str| text.split_whitespace().last().unwrap_or_default().to_owned();
    let control = String::from_utf8(own("packaging/debian/control")?)?
        .replace("@VERSION@", &last_word(&version))
        .replace("@ARCHITECTURE@", &last_word(&architecture))
        .replace("@LIBC@", &last_word(&libc));
    put("DEBIAN/control", control.as_bytes())?;
    crate::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root))?;
    let programs = ["usr/bin/coldroom", "DEBIAN/postinst", "DEBIAN/postrm"];
    crate::run(Command::new("chmod").arg("755").args(programs).current_dir(&root))?;
    crate::run(Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(&root).arg(out))
}
