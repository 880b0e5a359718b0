//! Shows how far a long step is.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on the terminal, which appears only once a step has proved slow.
pub(crate) struct Progress {
    started: Option<Instant>,
    step: &'static str,
    total: u64,
    done: AtomicU64,
    bar: OnceLock<ProgressBar>,
}

impl Progress {
    pub(super) fn hidden(step: &'static str, total: u64) -> Self {
        Self { started: None, step, total, done: AtomicU64::new(0), bar: OnceLock::new() }
    }

    pub(super) fn shown_on_terminal(self) -> Self {
        let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
        Self { started: is_terminal.then(Instant::now), ..self }
    }

    pub(crate) fn advance(&self, bytes: usize) {
        let Some(started) = self.started else { return };
        let done = self.done.fetch_add(bytes as u64, Relaxed);
        if started.elapsed() > Duration::from_millis(300) {
            let bar = self.bar.get_or_init(|| {
                let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}");
                ProgressBar::new(self.total)
                    .with_style(style.expect("the template is valid"))
                    .with_message(self.step)
                    .with_finish(ProgressFinish::AndClear)
            });
            bar.set_position(done);
        }
    }
}
