//! `cargo xtask image`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;
use crate::isolate::User;
use crate::needs::Need;

/// Make the base image as an OCI layout, without Docker, and print its reference
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A new folder for the layout [default: target/images/base, which is replaced]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// One more Debian package to install
    #[arg(long, value_name = "NAME")]
    package: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let need = Need::provide("mmdebstrap")?;
    ensure!(need.is_met(&User::Caller)?, "the image {}", need.advice());
    let out = match &args.out {
        Some(out) => {
            ensure!(!out.exists(), "{} exists already", out.display());
            std::path::absolute(out)?
        }
        None => cargo::target_dir()?.join("images/base"),
    };
    let parent = out.parent().unwrap_or(&out);
    fs::create_dir_all(parent)?;
    let work = tempfile::tempdir_in(parent)?;
    let step = |line: &str, more: &[String]| {
        let words: Vec<&str> = line.split(' ').collect();
        let mut command = Command::new(words[0]);
        crate::run(
            command.args(&words[1..]).args(more).current_dir(&work).stdout(std::io::stderr()),
        )
    };

    let listed = fs::read_to_string(cargo::checkout().join("images/base/packages.txt"))?;
    let packages = listed.split_whitespace().chain(args.package.iter().map(String::as_str));
    let include = format!("--include={}", packages.collect::<Vec<_>>().join(","));
    // mmdebstrap copies these two from the host, and an image is meant to be passed on.
    let tidy = r#"--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf""#.to_owned();
    step("mmdebstrap --variant=apt bookworm layer.tar", &[include, tidy])?;
    step("umoci init --layout oci", &[])?;
    step("umoci new --image oci:latest", &[])?;
    step("umoci raw add-layer --image oci:latest layer.tar", &[])?;
    let env = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"];
    step("umoci config --image oci:latest", &env.map(|pair| format!("--config.env={pair}")))?;
    step("umoci gc --layout oci", &[])?;
    step("chmod -R a+rX oci", &[])?;

    if args.out.is_none() && out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fs::rename(work.path().join("oci"), &out)?;
    println!("oci:{}:latest", out.display());
    Ok(())
}
