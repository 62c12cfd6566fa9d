//! The intervals against SciPy's figures, and their coverage in seeded simulations.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use super::difference::Pairs;
use super::experiment::Table;
use super::pairing::Likeness;
use super::side::Line;
use super::statistics::{Family, Sample};
use super::{Projection, RowCost, RowsLeft, ScoreSummary, ScoreTotals};
use crate::agent::{Repeats, Scoring};
use crate::usage::Usd;

const TRIALS: usize = 600;

fn summary(rows: &[Vec<f64>]) -> ScoreSummary {
    let mut totals = ScoreTotals::new(Repeats(std::num::NonZeroU32::new(rows[0].len() as u32)));
    for (row, values) in rows.iter().enumerate() {
        for (repeat, value) in values.iter().enumerate() {
            let scores = [("score".to_owned(), json!(value))].into_iter().collect();
            totals.add(&format!("{row}#{}", repeat + 1), Scoring { scores, ..Scoring::default() });
        }
    }
    totals.summaries().remove("score").unwrap()
}

#[track_caller]
fn assert_ends(low: Option<f64>, high: Option<f64>, expected: [f64; 2]) {
    let found = [low.unwrap(), high.unwrap()];
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6), "{found:?}");
}

#[test]
fn a_rate_has_the_interval_of_scipys_wilson() {
    // binomtest(ones, rows).proportion_ci(method="wilson")
    for (ones, rows, expected) in
        [(30, 40, [0.5980604, 0.8581288]), (0, 10, [0.0000000, 0.2775328]), (162, 200, [0.7499876, 0.8583283])]
    {
        let values: Vec<_> = (0..rows).map(|row| vec![f64::from(row < ones)]).collect();
        let found = summary(&values);
        assert_ends(found.low, found.high, expected);
        assert_eq!(found.correct, Some(ones as u64));
    }
}

#[test]
fn numbers_have_the_intervals_of_scipys_t_tests() {
    let a = [3.0, 4.5, 2.0, 5.0, 3.5, 4.0, 1.5];
    let b = [3.5, 4.0, 3.5, 5.0, 4.5, 5.0, 2.0];
    // ttest_1samp(a, 0).confidence_interval()
    let found = summary(&a.map(|value| vec![value]));
    assert_ends(found.low, found.high, [2.1717312, 4.5425545]);

    // ttest_rel(b, a).confidence_interval()
    let mut pairs = Pairs::default();
    for (a, b) in a.into_iter().zip(b) {
        pairs.add("row", &[a], &[b]);
    }
    let found = pairs.difference(7, Family::ONE);
    assert_ends(found.low, found.high, [-0.0506159, 1.1934731]);
    assert_eq!((found.higher, found.lower), (5, 1));
}

#[test]
fn a_few_rows_that_agree_prove_nothing() {
    let mut pairs = Pairs::default();
    for _ in 0..5 {
        pairs.add("row", &[1.0], &[1.0]);
    }
    assert!(pairs.difference(5, Family::ONE).high.unwrap() > 0.2);
    assert!(summary(&[vec![2.5]]).low.is_none());
}

#[test]
fn the_rows_that_would_settle_a_difference_follow_from_its_spread() {
    let mut differences = Sample::default();
    for value in [1.0, -1.0, 1.0, 0.0] {
        differences.add(value);
    }
    // 2.80² x 0.917 / 0.25²
    assert_eq!(differences.rows_to_settle(Family::ONE), Some(116));
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// With a mean of one.
fn lognormal(rng: &mut Rng, sigma: f64) -> f64 {
    (sigma * normal(rng) - sigma * sigma / 2.0).exp()
}

fn answers(rng: &mut Rng, chance: f64, repeats: usize) -> Vec<f64> {
    (0..repeats).map(|_| f64::from(rng.f64() < chance)).collect()
}

#[track_caller]
fn assert_coverage(case: impl std::fmt::Debug, mut holds: impl FnMut(&mut Rng) -> bool) {
    let mut rng = Rng::with_seed(16);
    let coverage = (0..TRIALS).filter(|_| holds(&mut rng)).count() as f64 / TRIALS as f64;
    println!("{case:?}: {coverage}");
    assert!((0.90..=0.99).contains(&coverage), "{case:?} holds the truth in {coverage} of the trials");
}

#[test]
fn the_interval_of_a_score_holds_the_truth() {
    for (rows, repeats, rate) in [(30, 1, 0.5), (100, 1, 0.93), (30, 3, 0.8), (50, 5, 0.95)] {
        assert_coverage((rows, repeats, rate), |rng| {
            // Rows differ in how hard they are, so a row's repeats tend to agree. The chances have the mean `rate`.
            let row = |_| {
                let chance = rng.f64().powf(1.0 / rate - 1.0);
                answers(rng, chance, repeats)
            };
            let found = summary(&(0..rows).map(row).collect::<Vec<_>>());
            (found.low.unwrap()..=found.high.unwrap()).contains(&rate)
        });
    }
}

#[test]
fn the_interval_of_a_difference_holds_the_truth() {
    for (rows, repeats) in [(40, 1), (200, 1), (40, 3)] {
        assert_coverage((rows, repeats), |rng| {
            let mut pairs = Pairs::default();
            for _ in 0..rows {
                let chance = 0.9 * rng.f64().sqrt();
                pairs.add("row", &answers(rng, chance, repeats), &answers(rng, chance + 0.05, repeats));
            }
            let found = pairs.difference(rows, Family::ONE);
            (found.low.unwrap()..=found.high.unwrap()).contains(&0.05)
        });
    }
    assert_coverage("lognormal costs", |rng| {
        let mut pairs = Pairs::default();
        for _ in 0..200 {
            let size = lognormal(rng, 0.7);
            pairs.add("row", &[size * lognormal(rng, 0.7)], &[0.05 * size * lognormal(rng, 0.7)]);
        }
        let found = pairs.difference(200, Family::ONE);
        (found.low.unwrap()..=found.high.unwrap()).contains(&-0.95)
    });
}

#[test]
fn the_interval_of_a_projection_holds_the_truth() {
    // The spread of the sizes and of the rest, the rows sampled, and their repeats.
    for case in [(0.0, 0.3, 30, 1), (0.0, 1.0, 50, 1), (0.0, 1.5, 200, 1), (1.0, 0.5, 100, 1), (0.5, 1.0, 100, 3)] {
        let (size_sigma, sigma, sampled, repeats) = case;
        assert_coverage(case, |rng| {
            let row = |_| {
                let size = 1000.0 * lognormal(rng, size_sigma);
                let luck: f64 = (0..repeats).map(|_| lognormal(rng, sigma)).sum();
                RowCost { size, dollars: (200.0 + size) * 1e-5 * luck }
            };
            let rows: Vec<_> = (0..1000).map(row).collect();
            let (sample, rest) = rows.split_at(sampled);
            let cost = |rows: &[RowCost]| Usd::new(rows.iter().map(|row| row.dollars).sum());
            let left = RowsLeft { count: rest.len() as f64, total_size: rest.iter().map(|row| row.size).sum() };
            let found = Projection::new(1000, cost(sample), sample, left).unwrap();
            (found.low..=found.high).contains(&cost(&rows))
        });
    }
}

#[test]
fn a_projection_prices_the_rows_that_are_left_by_their_size() {
    let sample: Vec<_> = (1..=20).map(|n| RowCost { size: f64::from(n), dollars: f64::from(n) }).collect();
    let found = Projection::new(30, Usd::new(210.0), &sample, RowsLeft { count: 10.0, total_size: 1000.0 }).unwrap();
    assert!((found.cost_usd.dollars() - 1210.0).abs() < 1e-6, "{found:?}");
}

/// The share of all choices of `k` among a row's tries that pass, found by listing them.
fn share_of_choices(tries: &[f64], k: u32, passes: fn(&[f64]) -> bool) -> f64 {
    let choice = |set: u32| (0..tries.len()).filter(|try_| set >> try_ & 1 == 1).map(|try_| tries[try_]).collect();
    let choices: Vec<Vec<f64>> = (0..1u32 << tries.len()).filter(|set| set.count_ones() == k).map(choice).collect();
    choices.iter().filter(|choice| passes(choice)).count() as f64 / choices.len() as f64
}

#[test]
fn pass_at_k_and_pass_all_k_match_their_definitions() {
    // Two right of five: 1 - C(3, k) / C(5, k), and C(2, k) / C(5, k).
    let found = summary(&[vec![1.0, 0.0, 0.0, 1.0, 0.0]]);
    let rounded = |chances: &BTreeMap<u32, f64>| chances.values().map(|chance| (chance * 1e9).round() / 1e9).collect();
    let found: [Vec<_>; 2] = [&found.pass_at_k, &found.pass_all_k].map(rounded);
    assert_eq!(found, [[0.4, 0.7, 0.9, 1.0, 1.0], [0.4, 0.1, 0.0, 0.0, 0.0]]);

    let mut rng = Rng::with_seed(3);
    for repeats in 2..=8 {
        let rows: Vec<_> = (0..5).map(|row| answers(&mut rng, f64::from(row) / 4.0, repeats)).collect();
        let found = summary(&rows);
        for k in 1..=repeats as u32 {
            let expected = |passes| rows.iter().map(|row| share_of_choices(row, k, passes)).sum::<f64>() / 5.0;
            assert!((found.pass_at_k[&k] - expected(|tries| tries.contains(&1.0))).abs() < 1e-12);
            assert!((found.pass_all_k[&k] - expected(|tries| !tries.contains(&0.0))).abs() < 1e-12);
        }
    }
    assert!(summary(&[vec![1.0]]).pass_at_k.is_empty() && summary(&[vec![0.5, 1.0]]).pass_at_k.is_empty());
}

fn line_with(score: f64) -> Line {
    let mut line = Line::default();
    line.scores.insert("score".to_owned(), Some(score));
    line
}

/// The share of trials in which any of five variants differs clearly from the baseline. The last is better by `gain`.
fn share_with_a_clear_difference(rows: usize, repeats: usize, is_rate: bool, gain: f64) -> f64 {
    const TRIALS: usize = 1000;
    let (mut rng, names) = (Rng::with_seed(32), vec![String::new(); 6]);
    let mut has_one = || {
        let mut table = Table::new(5);
        for _ in 0..rows {
            let ease = 0.8 * rng.f64().sqrt();
            let mut lines = |gain: f64| -> Vec<_> {
                let marks = (0..repeats).map(|_| ease + gain + 0.3 * normal(&mut rng)).collect();
                let values = if is_rate { answers(&mut rng, ease + gain, repeats) } else { marks };
                values.into_iter().map(line_with).collect()
            };
            let others = [0.0, 0.0, 0.0, 0.0, gain].map(|gain| (Some(Likeness::Same), lines(gain)));
            table.add_row("row", &lines(0.0), &others);
        }
        let runs = table.finish(&names, Family(5)).0;
        runs.iter().any(|run| run.scores["score"].paired.is_some_and(|paired| paired.is_clear))
    };
    (0..TRIALS).filter(|_| has_one()).count() as f64 / TRIALS as f64
}

#[test]
fn six_equal_variants_rarely_show_a_clear_difference() {
    for case @ (rows, repeats, is_rate) in [(15, 1, true), (30, 1, true), (100, 1, true), (30, 3, true), (30, 1, false)]
    {
        let share = share_with_a_clear_difference(rows, repeats, is_rate, 0.0);
        println!("{case:?}: {share}");
        assert!(share <= 0.05, "{case:?} shows one in {share} of the trials");
    }
    assert!(share_with_a_clear_difference(30, 3, false, 0.2) > 0.9, "a real difference is found");
}
