//! `coldroom image`.

mod build;
mod save;

use indicatif::HumanBytes;
use serde_json::json;

use super::{Global, print};
use crate::exit_code;
use crate::image::Image;
use crate::store::Store;
use crate::text::printable;
use crate::{Result, image};

/// Pull, build, save, list and remove the images that `--image` runs in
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
    },
    /// Remove images that no sandbox is using, and print their digests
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
        Action::Build(args) => build::run(*args, global)?,
        Action::Save(args) => save::run(args, global)?,
        Action::List { json: true } => list_as_json(&store)?,
        Action::List { json: false } => list(&store)?,
        Action::Rm { references } => {
            references.iter().try_for_each(|name| print::line(image::remove(&store, name)?))?;
        }
    }
    Ok(exit_code::SUCCESS)
}

fn list_as_json(store: &Store) -> Result<()> {
    let images = image::list(store)?;
    let rows = images.iter().map(|(Image { root, details: image, .. }, names)| {
        let env: std::collections::BTreeMap<_, _> = image.env.iter().cloned().collect();
        json!({"digest": image.digest, "names": names, "bytes": image.bytes, "env": env,
                   "working_dir": image.working_dir, "root": printable(root)})
    });
    print::json(&json!({"version": 1, "images": rows.collect::<Vec<_>>()}))
}

fn list(store: &Store) -> Result<()> {
    let images = image::list(store)?;
    print::line("IMAGE                SIZE  NAMES")?;
    images.iter().try_for_each(|(Image { details: image, .. }, names)| {
        let short = image.digest.trim_start_matches("sha256:");
        let size = HumanBytes(image.bytes).to_string();
        print::line(format_args!("{short:.12}  {size:>11}  {}", printable(names.join(" "))))
    })
}
