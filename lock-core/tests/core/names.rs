use lock_core::{ErrorKind, Name, Namespace};
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_name_is_kept_exactly_or_refused(text in r"(?s).{0,120}|[a\x00 ]{0,3}|x{250,260}") {
        let allowed = (1..=256).contains(&text.len()) && !text.contains('\0');
        let direct = Name::new(&text).map(String::from).map_err(|error| error.kind());
        prop_assert_eq!(direct, if allowed { Ok(text.clone()) } else { Err(ErrorKind::Invalid) });

        let through_json = serde_json::from_value::<Name>(text.clone().into()).ok();
        prop_assert_eq!(through_json.map(String::from), allowed.then_some(text));
    }

    #[test]
    fn names_sort_as_bytes_without_repeats(texts in prop::collection::vec("[aAé🔒\u{ffff}/]{1,3}", 1..20)) {
        let sorted = Name::sorted(&texts)?;
        prop_assert!(sorted.is_sorted_by(|a, b| a.as_bytes() < b.as_bytes()));
        prop_assert!(texts.iter().all(|text| sorted.iter().any(|name| name == text.as_str())));
    }

    #[test]
    fn a_namespace_needs_no_escaping(text in "[a-zA-Z0-9_-]{0,70}", odd in "[^a-zA-Z0-9_-]") {
        prop_assert_eq!(Namespace::new(&text).is_ok(), (1..=64).contains(&text.len()));
        prop_assert!(Namespace::new(&(text + &odd)).is_err());
    }
}

#[test]
fn one_call_takes_a_bounded_number_of_names() {
    let numbered = || (0_u64..).map(|n| n.to_string());
    assert!(Name::sorted(numbered().take(0)).is_err());
    assert!(Name::sorted(numbered().take(Name::MAX_PER_CALL)).is_ok());
    assert!(Name::sorted(numbered()).is_err());
}
