//! Images that come and go: pull, load and save.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::{Value, json};

use super::archive::Spool;
use super::images::{self, join_name, new_name};
use super::list::repository_of;
use crate::docker::catalog::{familiar, parse_name};
use crate::docker::http::{self, Call, Reply};
use crate::docker::pull::pull;
use crate::docker::refusal::{Answer, Refusal};
use crate::image::{self, Image, served};

/// A pull. Its answer begins once it has ended, so that a failure has its own status.
pub(in crate::docker) fn create(call: Call) -> Reply {
    if call.text("fromSrc").is_some() {
        return Err(Refusal::unsupported(
            "`docker import`: build an image with `FROM scratch` and `ADD`",
        ));
    }
    super::check_platform(&call)?;
    call.engine.check_room()?;
    let name = parse_name(&join_name(call.required("fromImage")?, call.text("tag")))?;
    // Where an engine has no BuildKit, buildx tries to start one in a privileged container.
    if name.repository() == "moby/buildkit" {
        return Err(Refusal::unsupported(super::NO_BUILDKIT));
    }
    let header =
        String::from_utf8_lossy(call.header("x-registry-auth")).replace('+', "-").replace('/', "_");
    let login = BASE64_URL_SAFE_NO_PAD.decode(header.trim_end_matches('=')).unwrap_or_default();
    let before = call.engine.images.find(&name.to_string()).ok().flatten();
    let image = pull(&call.engine, &name, &login)?;
    let is_new = before.is_none_or(|before| before.details.digest != image.details.digest);
    let what = if is_new { "Downloaded newer image" } else { "Image is up to date" };
    send_all(
        call,
        vec![
            json!({"status": format!("Pulling from {}", name.repository()), "id": name.tag().or(name.digest())}),
            json!({"status": format!("Digest: {}", image.details.digest)}),
            json!({"status": format!("Status: {what} for {}", familiar(&name.to_string()))}),
        ],
    )
}

fn send_all(call: Call, messages: Vec<Value>) -> Reply {
    call.progress(move |line| _ = messages.iter().try_for_each(|message| line.send_json(message)))
}

pub(in crate::docker) fn load(mut call: Call) -> Reply {
    let upload = call.upload()?;
    let engine = Arc::clone(&call.engine);
    let mut messages = Vec::new();
    let mut add = |image: Image, names: Vec<String>| {
        engine.images.note(&image)?;
        engine.check_room()?;
        let names = names.iter().map(|name| new_name(name)).collect::<Answer<Vec<_>>>()?;
        images::add(&engine, &image, &names)?;
        let digest = &image.details.digest;
        engine.events.add_named("image", "load", digest, digest);
        let mut lines: Vec<String> = names
            .iter()
            .map(|name| format!("Loaded image: {}\n", familiar(&name.to_string())))
            .collect();
        lines.extend(names.is_empty().then(|| format!("Loaded image ID: {digest}\n")));
        messages.extend(lines.iter().map(|line| json!({"stream": line})));
        Ok(())
    };
    served::load(&engine.store, upload.path(), &mut add).map_err(|error| {
        let upload = upload.path().to_string_lossy();
        Refusal::invalid(format!(
            "cannot load: {}",
            error.to_string().replace(&*upload, "the archive")
        ))
    })?;
    send_all(call, messages)
}

pub(in crate::docker) fn save(call: Call) -> Reply {
    let catalog = &call.engine.images;
    let mut images = BTreeMap::<String, (Image, Vec<String>)>::new();
    let in_path = Some(call.id.as_str()).filter(|name| !name.is_empty());
    for wanted in in_path.into_iter().chain(call.all("names")) {
        let image = catalog.get(wanted)?;
        let asked = parse_name(wanted).ok().map(|name| name.to_string());
        let mut names = catalog.names_of(&image)?;
        // A name without a tag stands for all of the image's tags there.
        names.retain(|name| {
            !name.contains('@')
                && (Some(name) == asked.as_ref() || repository_of(familiar(name)) == wanted)
        });
        let (_, known) = images.entry(image.details.digest.clone()).or_insert((image, Vec::new()));
        known.extend(names.iter().map(|name| familiar(name).to_owned()));
        known.sort();
        known.dedup();
    }
    if images.is_empty() {
        return Err(Refusal::invalid("no image is named"));
    }
    let mut tar = Spool::new(&call.engine)?;
    image::save::save_for_docker(
        &call.engine.store,
        &Vec::from_iter(images.into_values()),
        &mut tar,
    )?;
    http::file(tar.file)
}
