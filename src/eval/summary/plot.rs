//! The geometry of the page's plots. The template draws it.

use serde::Serialize;

use super::MatrixSummary;
use super::estimate::Estimate;

/// The edges of a plot's area, within the template's view box.
const LEFT: f64 = 56.0;
const RIGHT: f64 = 620.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = 270.0;
/// The height of one pair's row.
const ROW: f64 = 40.0;

#[derive(Serialize)]
pub(super) struct Plot {
    title: &'static str,
    x_title: &'static str,
    y_title: &'static str,
    bottom: f64,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    series: Vec<Series>,
}

#[derive(Serialize)]
struct Tick {
    at: f64,
    label: String,
    is_zero: bool,
}

#[derive(Serialize)]
struct Series {
    /// The position of its arm, which decides its colour.
    arm: usize,
    /// Written beside its first point.
    label: Option<String>,
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    x: f64,
    y: f64,
    /// The two ends of its interval, each as x and y.
    whisker: Option<[[f64; 2]; 2]>,
    tip: String,
}

/// An axis whose ends and ticks are round numbers.
struct Scale {
    low: f64,
    high: f64,
    step: f64,
    pixels: [f64; 2],
}

impl Scale {
    /// It always includes zero.
    fn over(values: impl Iterator<Item = f64>, pixels: [f64; 2]) -> Self {
        let mut low = 0.0;
        let mut high = 0.0;
        for value in values {
            low = value.min(low);
            high = value.max(high);
        }
        let high = if high - low < 1e-6 { 1.0 } else { high };
        let least = (high - low) / 6.0;
        let unit = 10f64.powf(least.log10().floor());
        let step = unit * [1.0, 2.0, 5.0].into_iter().find(|k| unit * k >= least).unwrap_or(10.0);
        Self { low: (low / step).floor() * step, high: (high / step).ceil() * step, step, pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let [from, to] = self.pixels;
        ((from + (to - from) * (value - self.low) / (self.high - self.low)) * 10.0).round() / 10.0
    }

    fn ticks(&self) -> Vec<Tick> {
        let digits = (-self.step.log10().floor()).max(0.0) as usize;
        let steps =
            (self.low / self.step - 1e-9).ceil() as i64..=(self.high / self.step + 1e-9) as i64;
        let tick = |count| {
            let value = count as f64 * self.step;
            Tick { at: self.at(value), label: format!("{value:.digits$}"), is_zero: count == 0 }
        };
        steps.map(tick).collect()
    }
}

fn reach(estimate: &Estimate) -> [f64; 2] {
    estimate.interval.unwrap_or([estimate.mean; 2])
}

impl MatrixSummary {
    pub(super) fn plots(&self) -> Vec<Plot> {
        let is_metered = self.arms.iter().any(|arm| arm.tokens > 0.0);
        let plots = [
            (!self.arms.is_empty()).then(|| self.per_loop()),
            (!self.pairs.is_empty()).then(|| self.differences()),
            is_metered.then(|| self.per_token()),
        ];
        plots.into_iter().flatten().collect()
    }

    /// `points` gives each arm's rewards, with their places along `x`.
    fn rewards(
        &self,
        title: &'static str,
        x_title: &'static str,
        x: &Scale,
        points: impl Fn(usize) -> Vec<(f64, Estimate)>,
    ) -> Plot {
        let all = self.arms.iter().flat_map(|arm| &arm.rewards);
        let y = Scale::over(all.flat_map(reach), [BOTTOM, TOP]);
        let series = self.arms.iter().enumerate().map(|(position, arm)| {
            let points = points(position).into_iter().map(|(along, reward)| Point {
                x: x.at(along),
                y: y.at(reward.mean),
                whisker: reward.interval.map(|ends| ends.map(|end| [x.at(along), y.at(end)])),
                tip: format!("{}: {reward}", arm.name),
            });
            Series { arm: position, label: None, points: points.collect() }
        });
        let x_ticks = x.ticks();
        let y_ticks = y.ticks();
        let series = series.collect();
        Plot { title, x_title, y_title: "mean reward", bottom: BOTTOM, x_ticks, y_ticks, series }
    }

    fn per_loop(&self) -> Plot {
        let loops = self.arms.iter().map(|arm| arm.rewards.len()).max().unwrap_or(1) as f64;
        let x = Scale {
            low: 0.5,
            high: loops + 0.5,
            step: (loops / 12.0).ceil(),
            pixels: [LEFT, RIGHT],
        };
        self.rewards("Reward after each loop", "loop", &x, |position| {
            // Side by side, so that no interval hides another.
            let shift = 0.3 * ((position as f64 + 0.5) / self.arms.len() as f64 - 0.5);
            (1..)
                .zip(&self.arms[position].rewards)
                .map(|(i, r)| (f64::from(i) + shift, *r))
                .collect()
        })
    }

    fn per_token(&self) -> Plot {
        let x = Scale::over(self.arms.iter().map(|arm| arm.tokens / 1e6), [LEFT, RIGHT]);
        self.rewards("Last reward against cost", "million tokens per task", &x, |position| {
            let arm = &self.arms[position];
            arm.rewards.last().map(|last| (arm.tokens / 1e6, *last)).into_iter().collect()
        })
    }

    fn differences(&self) -> Plot {
        let x =
            Scale::over(self.pairs.iter().flat_map(|pair| reach(&pair.difference)), [LEFT, RIGHT]);
        let series = self.pairs.iter().enumerate().map(|(row, pair)| {
            let y = TOP + ROW * (row as f64 + 0.7);
            let difference = pair.difference;
            Series {
                arm: self.arms.iter().position(|arm| arm.name == pair.arm).unwrap_or_default(),
                label: Some(format!("{} − {}", pair.arm, pair.baseline)),
                points: vec![Point {
                    x: x.at(difference.mean),
                    y,
                    whisker: difference.interval.map(|ends| ends.map(|end| [x.at(end), y])),
                    tip: difference.to_string(),
                }],
            }
        });
        Plot {
            title: "Paired differences",
            x_title: "difference in last reward",
            y_title: "",
            bottom: TOP + ROW * self.pairs.len() as f64,
            x_ticks: x.ticks(),
            y_ticks: Vec::new(),
            series: series.collect(),
        }
    }
}
