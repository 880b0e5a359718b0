//! A mean over tasks, and how far it would move with other tasks of the same sort.

use serde::Serialize;

const RESAMPLES: usize = 4000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Estimate {
    pub mean: f64,
    /// The 95% percentile bootstrap interval. One task gives none.
    pub interval: Option<[f64; 2]>,
}

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values {
        sum += value;
        count += 1.0;
    }
    (count > 0.0).then(|| sum / count)
}

impl Estimate {
    pub(super) fn of(values: &[f64]) -> Option<Self> {
        let interval = (values.len() > 1).then(|| {
            // Seeded, so that the same results give the same summary.
            let mut random = fastrand::Rng::with_seed(1);
            let mut draw = |_| values[random.u32(..values.len() as u32) as usize];
            let mut means: Vec<f64> =
                (0..RESAMPLES).filter_map(|_| mean(values.iter().map(&mut draw))).collect();
            means.sort_by(f64::total_cmp);
            [means[RESAMPLES / 40], means[RESAMPLES - 1 - RESAMPLES / 40]]
        });
        Some(Self { mean: mean(values.iter().copied())?, interval })
    }
}
