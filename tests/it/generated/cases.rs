//! Seeded lists of cases: random ones, or few that cover every pair of option values.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::options::{Case, OPTIONS, REFUSALS};

/// The indexes of an option and of one of its values.
type Setting = (usize, usize);
type Pair = [Setting; 2];

/// A pair counts as refused if this many random cases with it are all refused.
const ATTEMPTS: usize = 300;

/// Most random combinations are refused, which is soon tested, so only one case in fifty may be.
pub fn random(seed: u64, count: usize) -> Vec<Case> {
    let mut rng = Rng::with_seed(seed);
    let mut cases = Vec::new();
    while cases.len() < count {
        // Otherwise nearly all would be Testers, whose options are never refused.
        let role = (0, rng.usize(..OPTIONS[0].values.len()));
        if rng.usize(..50) == 0 {
            cases.push(random_with(&mut rng, &[role]));
        } else {
            cases.extend(accepted_with(&mut rng, &[role]));
        }
    }
    cases
}

/// Each pair is in an accepted case if it can be, and each refusal has a case.
pub fn pairwise(seed: u64) -> Vec<Case> {
    let mut rng = Rng::with_seed(seed);
    let mut uncovered = all_pairs();
    let mut cases = Vec::new();
    // The options with the most values decide how many cases there are, so their pairs go first.
    let size = |pair: &&Pair| pair.map(|(option, _)| OPTIONS[option].values.len()).iter().product();
    while let Some(&pair) = uncovered.iter().max_by_key::<usize, _>(size) {
        uncovered.remove(&pair);
        let Some(mut case) = accepted_with(&mut rng, &pair) else {
            cases.push(random_with(&mut rng, &pair));
            continue;
        };
        improve(&mut case, &pair, &uncovered);
        for pair in pairs_of(&case) {
            uncovered.remove(&pair);
        }
        cases.push(case);
    }
    for refuses in REFUSALS {
        cases.extend(std::iter::repeat_with(|| random_with(&mut rng, &[])).find(refuses));
    }
    cases
}

/// Gives each option outside `fixed` the value that covers the most pairs.
fn improve(case: &mut Case, fixed: &Pair, uncovered: &BTreeSet<Pair>) {
    let gain = |case: &Case| pairs_of(case).iter().filter(|pair| uncovered.contains(*pair)).count();
    for (option, value) in settings() {
        if fixed.iter().all(|&(other, _)| other != option) {
            let mut changed = case.clone();
            changed.0[option] = value;
            if !changed.is_refused() && gain(&changed) > gain(case) {
                *case = changed;
            }
        }
    }
}

fn random_with(rng: &mut Rng, fixed: &[Setting]) -> Case {
    let mut case = Case(OPTIONS.iter().map(|option| rng.usize(..option.values.len())).collect());
    for &(option, value) in fixed {
        case.0[option] = value;
    }
    case
}

fn accepted_with(rng: &mut Rng, fixed: &[Setting]) -> Option<Case> {
    (0..ATTEMPTS).map(|_| random_with(rng, fixed)).find(|case| !case.is_refused())
}

fn settings() -> Vec<Setting> {
    let values =
        |option: usize| (0..OPTIONS[option].values.len()).map(move |value| (option, value));
    (0..OPTIONS.len()).flat_map(values).collect()
}

fn pairs_among(settings: &[Setting]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    for &first in settings {
        let later = settings.iter().filter(|second| first.0 < second.0);
        pairs.extend(later.map(|&second| [first, second]));
    }
    pairs
}

fn all_pairs() -> BTreeSet<Pair> {
    pairs_among(&settings()).into_iter().collect()
}

fn pairs_of(case: &Case) -> Vec<Pair> {
    pairs_among(&case.0.iter().copied().enumerate().collect::<Vec<_>>())
}

/// Asserts that every pair is in a case, and in an accepted one unless it is always refused.
pub fn assert_every_pair(cases: &[Case]) {
    let covered: BTreeSet<Pair> = cases.iter().flat_map(pairs_of).collect();
    assert_eq!(covered, all_pairs());
    let accepted = cases.iter().filter(|case| !case.is_refused());
    let accepted: BTreeSet<Pair> = accepted.flat_map(pairs_of).collect();
    let mut rng = Rng::with_seed(0);
    for pair in covered.difference(&accepted) {
        assert_eq!(accepted_with(&mut rng, pair), None, "{pair:?} is only in refused cases");
    }
}
