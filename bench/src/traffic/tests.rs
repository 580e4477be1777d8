use std::collections::BTreeSet;

use super::*;

fn orders(mix: Mix, choices: &Choices, count: usize) -> Vec<Vec<usize>> {
    let (traffic, mut rng) = (Traffic::new(mix, choices).unwrap(), Rng::with_seed(choices.seed));
    let order = |_| match traffic.next(&mut rng) {
        Ask::Order(items) => items,
        other => panic!("{other:?} is no order"),
    };
    (0..count).map(order).collect()
}

#[test]
fn the_seed_decides_the_requests() {
    let drawn = |seed| orders(Mix::Baskets, &Choices { seed, ..Choices::default() }, 20);
    assert_eq!(drawn(1), drawn(1));
    assert_ne!(drawn(1), drawn(2));
}

#[test]
fn generated_baskets_have_a_grocers_lengths_and_skew() {
    let baskets = orders(Mix::Baskets, &Choices::default(), 10_000);
    let mut sales = [0; 169];
    baskets.iter().flatten().for_each(|item| sales[*item] += 1);
    sales.sort_unstable_by(|a, b| b.cmp(a));
    assert!((43_000..45_000).contains(&sales.iter().sum::<i32>()));
    assert!((2_200..2_700).contains(&sales[0]) && (280..380).contains(&sales[39]), "{sales:?}");
}

#[test]
fn a_steep_skew_still_fills_a_basket_with_different_items() {
    let (names, skew, basket_length) = (Some(100), Some(5.0), Some(100..=100));
    let choices = Choices { names, skew, basket_length, ..Choices::default() };
    assert_eq!(BTreeSet::from_iter(&orders(Mix::Baskets, &choices, 1)[0]).len(), 100);
    assert!(Traffic::new(Mix::Baskets, &Choices { names: Some(99), ..choices }).is_err());
}

#[test]
fn a_file_gives_numbered_baskets_or_says_what_is_wrong() {
    let parsed = file::parse("rolls/buns, \"milk\",rolls/buns,\r\n\n\"milk\"").unwrap();
    assert_eq!(parsed, (2, vec![vec![0, 1], vec![0]]));

    let error = |text: &str| file::parse(text).unwrap_err().to_string();
    assert!(error(" ,\n").starts_with("it has none"));
    assert!(error(&format!("a\n{}", numbered(101).join(","))).starts_with("line 2 has 101"));
}
