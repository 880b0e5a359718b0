//! The limits and devices that a container asks for, within those of its engine.

use std::path::{Path, PathBuf};

use bollard_stubs::models::HostConfig;
use coldroom_jail::cgroup::Cgroup;

use super::{Bounds, text};
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::Notes;
use crate::policy::Limits;
use crate::policy::units::Size;

/// Docker's own least values.
const LEAST_MEMORY: u64 = 6 << 20;
const LEAST_CPUS: f64 = 0.01;
const USUAL_PERIOD: u64 = 100_000;

/// Those that are tighter than the engine's. What cannot hold is taken out of `host`.
pub(super) fn granted(host: &mut HostConfig, bounds: &Bounds, notes: &mut Notes) -> Answer<Limits> {
    let given = |value: Option<i64>| value.filter(|value| *value > 0).map(|value| value as u64);
    let memory = given(host.memory);
    let quota = given(host.cpu_quota)
        .map(|quota| quota as f64 / given(host.cpu_period).unwrap_or(USUAL_PERIOD) as f64);
    let cpus = given(host.nano_cpus).map(|nanos| nanos as f64 / 1e9).or(quota);
    let pids = given(host.pids_limit).map(|count| u32::try_from(count).unwrap_or(u32::MAX));
    if memory.is_some_and(|bytes| bytes < LEAST_MEMORY)
        || cpus.is_some_and(|cores| cores < LEAST_CPUS)
    {
        return Err(Refusal::invalid("a container needs at least 6 MB of memory and 0.01 CPUs"));
    }
    if host
        .memory_swap
        .is_some_and(|both| both < 0 || Some(both) > host.memory.filter(|it| *it > 0))
        && memory.is_some()
    {
        notes.warn("`MemorySwap` has no effect: under a memory limit, there is no swap");
    }
    host.memory_swap = host.memory;

    let most = bounds.most.limits();
    // A limit that the machine's own cores keep needs no cgroup.
    let cores = std::thread::available_parallelism().map_or(f64::MAX, |count| count.get() as f64);
    let mut limits = Limits {
        memory: tighter("memory", memory, most.memory.map(u64::from), notes).map(Size),
        cpus: tighter("cpus", cpus, most.cpus, notes).filter(|asked| *asked < cores),
        pids: tighter("pids", pids, most.pids, notes),
        ..Limits::default()
    };
    let of_memory = Limits { memory: limits.memory, ..Limits::default() };
    if limits.memory.is_some() && !can_hold("the limit on memory", of_memory, bounds, notes)? {
        (limits.memory, host.memory, host.memory_swap) = (None, None, None);
    }
    let of_cpus = Limits { cpus: limits.cpus, ..Limits::default() };
    if limits.cpus.is_some() && !can_hold("the limit on CPUs", of_cpus, bounds, notes)? {
        (limits.cpus, host.nano_cpus, host.cpu_quota) = (None, None, None);
    }
    Ok(limits)
}

fn tighter<T: PartialOrd + std::fmt::Display>(
    key: &str,
    asked: Option<T>,
    most: Option<T>,
    notes: &mut Notes,
) -> Option<T> {
    match (asked?, most) {
        (asked, Some(most)) if asked >= most => {
            if asked > most {
                notes.warn(format!(
                    "the container asks for {key} of {asked}, and gets Coldroom's limit of {most}"
                ));
            }
            None
        }
        (asked, _) => Some(asked),
    }
}

fn can_hold(what: &str, limit: Limits, bounds: &Bounds, notes: &mut Notes) -> Answer<bool> {
    let why = match bounds.shares_cgroup {
        true => "the container shares the sandbox's limits, and can have none of its own".into(),
        false => match Cgroup::create(&limit.for_jail()) {
            Ok(_) => return Ok(true),
            Err(cause) => format!("{cause}; `coldroom doctor` says what this host lacks"),
        },
    };
    notes.lacks(what, &why).map(|()| false)
}

pub(super) fn devices(
    host: &mut HostConfig,
    bounds: &Bounds,
    notes: &mut Notes,
) -> Answer<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for device in host.devices.take().into_iter().flatten() {
        let path = Path::new(text(&device.path_on_host).unwrap_or_default());
        let is_granted = path.canonicalize().is_ok_and(|real| {
            real == path
                && bounds
                    .most
                    .device
                    .iter()
                    .flat_map(|it| it.canonicalize())
                    .any(|it| real.starts_with(it))
        });
        if is_granted
            && text(&device.path_in_container).is_none_or(|inside| path == Path::new(inside))
        {
            paths.push(path.into());
            host.devices.get_or_insert_default().push(device);
        } else {
            let why = "a container gets a device only at its own path, and if Coldroom has it by `--device`";
            notes.lacks(&format!("the device {}", path.display()), why)?;
        }
    }
    Ok(paths)
}

pub(super) fn has_gpu(host: &mut HostConfig, bounds: &Bounds, notes: &mut Notes) -> Answer<bool> {
    let Some(requests) = host.device_requests.as_ref().filter(|requests| !requests.is_empty())
    else {
        return Ok(false);
    };
    if bounds.most.gpu != Some(true) {
        host.device_requests = None;
        return notes.lacks("a GPU", "Coldroom was started without `--gpu`").map(|()| false);
    }
    if requests.iter().any(|request| request.count != Some(-1)) {
        notes.warn("a container that asks for some GPUs gets all of them");
    }
    Ok(true)
}
