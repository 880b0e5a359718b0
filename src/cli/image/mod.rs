//! `coldroom image`.

mod build;
mod save;

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::{Global, print};
use crate::exit_code;
use crate::image::Image;
use crate::store::Store;
use crate::text::printable;
use crate::{Result, image};

/// Pull, build, save, tag, list and remove the images that `--image` runs in
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom image pull debian:12")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check and unpack an image, or update one, and print its digest
    #[command(after_help = "Example:\n  coldroom image pull oci:target/images/base:latest")]
    Pull {
        /// oci:DIR:TAG, oci-archive:FILE, docker-archive:FILE, or a registry's name
        #[arg(value_name = "REF")]
        reference: String,
    },
    Build(Box<build::Args>),
    Save(save::Args),
    /// List the images in the store
    #[command(alias = "ls", after_help = "Example:\n  coldroom image list --json")]
    List {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
        /// Leave out `root`, which takes a copy of the files of each image that has several layers
        #[arg(long, requires = "json")]
        no_root: bool,
    },
    /// Print an image's settings as JSON, and pull it first if the store lacks it
    #[command(after_help = "Example:\n  coldroom image inspect debian:12")]
    Inspect {
        /// What `--image` takes
        #[arg(value_name = "REF")]
        reference: String,
    },
    /// Give an image a name, which `--image` and FROM then find before any registry
    #[command(after_help = "Example:\n  coldroom image tag oci:base:latest python:3.13-slim")]
    Tag {
        /// What `--image` takes
        #[arg(value_name = "REF")]
        reference: String,
        /// NAME or NAME:TAG
        name: String,
    },
    /// Remove images that no sandbox is using, with all their names, and print their digests
    #[command(after_help = "Example:\n  coldroom image rm debian:12")]
    Rm {
        /// A reference or a digest, as `list` shows it
        #[arg(value_name = "REF", required = true)]
        references: Vec<String>,
    },
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    match args.action {
        Action::Pull { reference } => print::line(image::pull(&store, &reference)?.details.digest)?,
        Action::Build(args) => build::run(*args, &store)?,
        Action::Save(args) => save::run(args, &store)?,
        Action::List { json: true, no_root } => list_as_json(&store, no_root)?,
        Action::List { json: false, .. } => list(&store)?,
        Action::Inspect { reference } => inspect(&store, &reference)?,
        Action::Tag { reference, name } => {
            image::check_name(&name)?;
            let image = image::open(&store, &reference)?;
            image::tag(&store, &name, &image)?;
            print::line(&image.details.digest)?;
        }
        Action::Rm { references } => references.iter().try_for_each(|it| remove(&store, it))?,
    }
    Ok(exit_code::SUCCESS)
}

fn inspect(store: &Store, reference: &str) -> Result<()> {
    let image = image::open(store, reference)?;
    let mut document = describe(&image, &image::names_of(store, &image)?);
    document["version"] = 1.into();
    print::json(&document)
}

fn remove(store: &Store, reference: &str) -> Result<()> {
    let others = image::others_of(store, reference)?;
    let digest = image::remove(store, reference)?;
    if !others.is_empty() {
        print::note(format_args!("coldroom: removed with it: {}", printable(others.join(" "))));
    }
    print::line(digest)
}

fn list_as_json(store: &Store, no_root: bool) -> Result<()> {
    let rows = image::list(store, |image, names| {
        let mut row = describe(image, names);
        if !no_root {
            // The other fields are what one needs to make room on a full disk.
            let root = image.whole_tree(store).inspect_err(|error| {
                print::warning(format_args!("{} has no `root`: {error}", image.details.digest));
            });
            row["root"] = root.ok().map(printable).into();
        }
        row
    })?;
    print::json(&json!({"version": 1, "images": rows}))
}

fn describe(image: &Image, names: &[String]) -> Value {
    let details = &image.details;
    let config = image.config();
    let env: BTreeMap<_, _> = details.env.iter().cloned().collect();
    let layers: Vec<String> = image.layers.iter().map(printable).collect();
    json!({
        "digest": details.digest,
        "names": names,
        "bytes": details.bytes,
        "env": env,
        "working_dir": details.working_dir,
        "user": config.user().as_deref().unwrap_or_default(),
        "entrypoint": config.entrypoint().as_deref().unwrap_or_default(),
        "cmd": config.cmd().as_deref().unwrap_or_default(),
        "layers": layers,
    })
}

fn list(store: &Store) -> Result<()> {
    let lines = image::list(store, |image, names| {
        let short = image.details.digest.trim_start_matches("sha256:");
        let size = HumanBytes(image.details.bytes).to_string();
        format!("{short:.12}  {size:>11}  {}", printable(names.join(" ")))
    })?;
    print::line("IMAGE                SIZE  NAMES")?;
    lines.iter().try_for_each(print::line)
}
