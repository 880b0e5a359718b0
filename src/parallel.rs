//! Spreads long jobs over the cores.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::Result;

/// Beyond this, threads only contend for the file system's locks.
const MAX_THREADS: usize = 16;

/// Maps `items` in order, and stops at the first error. Each thread has a state from `start`;
/// the states come back with the results.
///
/// The threads end with the call. A pool would outlive it, in a process that goes on to fork,
/// and would take the signals that are meant for the command.
pub(crate) fn map<'a, T: Sync, S: Send, R: Send>(
    items: &'a [T],
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, &'a T) -> Result<R> + Sync,
) -> Result<(Vec<R>, Vec<S>)> {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = || *CORES.get_or_init(|| thread::available_parallelism().map_or(1, usize::from));
    let threads = if items.len() < 2 { 1 } else { cores().min(MAX_THREADS).min(items.len()) };
    // Neighbours share a folder and its lock, so each thread takes a run of them.
    let batch = (items.len() / (threads * 16)).clamp(1, 128);
    map_in_batches(items, threads, batch, start, work)
}

/// Like [`map`], for jobs that mostly wait: `threads` of them run at once, whatever the cores.
pub(crate) fn map_with_threads<'a, T: Sync, R: Send>(
    threads: usize,
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let threads = threads.min(items.len());
    let (results, _) = map_in_batches(items, threads, 1, || (), |(), item| work(item))?;
    Ok(results)
}

fn map_in_batches<'a, T: Sync, S: Send, R: Send>(
    items: &'a [T],
    threads: usize,
    batch: usize,
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, &'a T) -> Result<R> + Sync,
) -> Result<(Vec<R>, Vec<S>)> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut state = start();
        let mut done = Vec::new();
        loop {
            let first = next.fetch_add(batch, Relaxed);
            if first >= items.len() {
                return Ok((done, state));
            }
            let results = items[first..].iter().take(batch).map(|item| work(&mut state, item));
            let results: Result<Vec<R>> = results.collect();
            done.push((first, results.inspect_err(|_| next.store(items.len(), Relaxed))?));
        }
    };
    let finished: Result<Vec<_>> = thread::scope(|scope| {
        // Where a limit forbids more threads, this one does all the work.
        let others: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, worker)).collect();
        let own = worker();
        let others = others.into_iter().map(|other| other.join().expect("a worker panicked"));
        others.chain([own]).collect()
    });
    let (batches, states): (Vec<_>, Vec<S>) = finished?.into_iter().unzip();
    let mut batches: Vec<_> = batches.into_iter().flatten().collect();
    batches.sort_unstable_by_key(|(first, _)| *first);
    Ok((batches.into_iter().flat_map(|(_, results)| results).collect(), states))
}

/// Does two jobs at once.
pub(crate) fn both<A: Send, B>(a: impl Fn() -> A + Sync, b: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, &a);
        let b = b();
        (other.map_or_else(|_| a(), |other| other.join().expect("a worker panicked")), b)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::Error;

    #[test]
    fn as_many_jobs_as_asked_run_at_once_and_their_results_keep_their_order() {
        let items: Vec<usize> = (0..MAX_THREADS + 1).collect();
        let all_running = Barrier::new(items.len());
        let doubled = map_with_threads(items.len(), &items, |item| {
            all_running.wait();
            Ok(item * 2)
        });
        assert_eq!(doubled.unwrap(), Vec::from_iter(items.iter().map(|item| item * 2)));
    }

    #[test]
    fn no_job_starts_after_an_error() {
        let started = AtomicUsize::new(0);
        let result = map_with_threads(1, &[1, 2, 3], |&item| {
            started.fetch_add(1, Relaxed);
            if item == 2 { Err(Error::failed("two")) } else { Ok(item) }
        });
        assert_eq!(result.unwrap_err().to_string(), "two");
        assert_eq!(started.into_inner(), 2);
    }
}
