//! `coldroom snapshot`.

use super::{Global, print};
use crate::session::named::Named;
use crate::{Result, exit_code, image};

/// Store a machine's files as an image, and print its digest
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom snapshot my-box -t my-app:ready")]
pub(crate) struct Args {
    /// A sandbox that was started with --image and --writable-root; it is paused meanwhile
    name: String,
    /// Also give the image this name
    #[arg(short, long, value_name = "NAME")]
    tag: Vec<String>,
    /// For a fork: list no image, and let `gc` remove it once the sandbox and its forks have ended
    #[arg(long, conflicts_with = "tag")]
    temporary: bool,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    args.tag.iter().try_for_each(|name| image::check_name(name).map(drop))?;
    let sandbox = Named::new(&global.store_dir()?, &args.name)?;
    let taken = if args.temporary { sandbox.temporary_snapshot() } else { sandbox.snapshot() }?;
    taken.warnings.iter().for_each(print::warning);
    if !args.tag.is_empty() {
        let store = global.store()?;
        let image = image::open(&store, &taken.digest)?;
        args.tag.iter().try_for_each(|name| image::tag(&store, name, &image))?;
    }
    print::line(taken.digest)?;
    Ok(exit_code::SUCCESS)
}
