use lock_core::{ErrorKind, Result, Token};
use proptest::prelude::*;
use serde_json::json;

const GRANT: &str = "0123456789abcdef0123456789abcdef";

/// Where decimal printing in Lua, a double and an i64 each give out.
fn numbers() -> impl Strategy<Value = i64> {
    let around = |edge: i64| edge - 3..=edge.saturating_add(3);
    prop_oneof![1..=i64::MAX, around(4), around(10_i64.pow(14)), around(1 << 53), around(i64::MAX)]
}

fn tokens() -> impl Strategy<Value = Token> {
    ("[a-zA-Z0-9_-]{1,64}", r"[^\x00]{1,64}", numbers(), any::<u128>()).prop_map(|parts| {
        let (namespace, name, number, grant) = parts;
        let token = || Token::new(namespace.parse()?, name.parse()?, number, grant.into());
        token().expect("the parts are valid")
    })
}

fn with_number(number: &str) -> Result<Token> {
    format!("f1.shop.{number}.{GRANT}.612f62").parse()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_token_survives_its_line(token in tokens()) {
        let line = token.to_string();
        prop_assert!(line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)));
        prop_assert_eq!(&line.parse::<Token>()?, &token);
        prop_assert_eq!(format!(" {line}\r\n").parse::<Token>()?, token);
    }

    #[test]
    fn a_token_survives_json_with_its_number_as_a_string(token in tokens()) {
        let json = serde_json::to_value(&token)?;
        prop_assert_eq!(&json["number"], &token.number().to_string());
        prop_assert_eq!(serde_json::from_str::<Token>(&json.to_string())?, token);
    }

    #[test]
    fn a_damaged_line_is_refused_or_is_a_valid_token(
        token in tokens(),
        at: prop::sample::Index,
        cut in 0..4_usize,
        junk in r"(?s).{0,3}|[.0-9a-f-]{1,3}",
    ) {
        let mut line = token.to_string();
        let at = at.index(line.len());
        line.replace_range(at..line.len().min(at + cut), &junk);
        match line.parse::<Token>() {
            Ok(read) => prop_assert_eq!(read.to_string().parse::<Token>()?, read),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }

    #[test]
    fn debug_shows_no_usable_token(token in tokens()) {
        let shown = format!("{token:?}");
        prop_assert!(!shown.contains(&token.grant().to_string()));
    }
}

#[test]
fn the_line_keeps_its_format() -> Result<()> {
    let token = with_number("33")?;
    assert_eq!((token.namespace().as_str(), token.name().as_str()), ("shop", "a/b"));
    assert_eq!((token.number(), token.grant().to_string()), (33, GRANT.into()));
    assert!(token.to_string().replace("f1.", "f2.").parse::<Token>().is_err());
    Ok(())
}

#[test]
fn a_number_out_of_range_is_an_error() {
    let in_json = |number| {
        let json = json!({"namespace": "shop", "name": "a/b", "number": number, "grant": GRANT});
        serde_json::from_value::<Token>(json)
    };
    assert_eq!(in_json(json!("9223372036854775807")).unwrap().number(), i64::MAX);
    assert!(in_json(json!(33)).is_err(), "a JSON number may have been rounded on its way");
    for number in ["0", "-1", "9223372036854775808", "18446744073709551617", "1e14", ""] {
        assert!(with_number(number).is_err(), "{number:?}");
        assert!(in_json(json!(number)).is_err(), "{number:?}");
    }
}
