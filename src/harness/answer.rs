//! Finds the JSON answer in an agent's final message.

use serde::de::{DeserializeOwned, IgnoredAny};

/// Reads the last JSON object in `message` that is a `T`. It may stand alone, in a code fence or
/// among prose. The error is a reason that can be given back to the agent.
pub(crate) fn parse_answer<T: DeserializeOwned>(message: &str) -> Result<T, String> {
    let mut found = Err("the message holds no JSON object".to_owned());
    let mut rest = message;
    while let Some(start) = object_start(rest) {
        rest = &rest[start..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        if let Some(Err(error)) = values.next() {
            // What came before may be a draft, and what lies inside is only a part. So a broken
            // object is forgiven only if another fence follows it.
            found = Err(format!("the JSON is not valid: {error}"));
            rest = rest.find("\n```").map_or("", |fence| &rest[fence..]);
            continue;
        }
        let (object, after) = rest.split_at(values.byte_offset());
        match serde_json::from_str(object) {
            Err(_) if found.is_ok() => {}
            read => found = read.map_err(|error| format!("the JSON has the wrong shape: {error}")),
        }
        rest = after;
    }
    found
}

/// Braces in prose and code seldom come before a quote.
fn object_start(text: &str) -> Option<usize> {
    let mut braces = text.match_indices('{').map(|(at, _)| at);
    braces.find(|at| text[at + 1..].trim_start().starts_with('"'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Answer {
        summary: String,
    }

    fn summary(message: &str) -> Result<String, String> {
        parse_answer(message).map(|answer: Answer| answer.summary)
    }

    #[test]
    fn the_last_object_of_the_right_shape_is_the_answer() {
        for message in [
            "\u{feff}{\"summary\": \"yes\"}",
            "Done {see below}:\r\n```json\r\n{\r\n \"summary\": \"yes\"\r\n}\r\n```\r\nBye.",
            r#"Not {"summary": "no"} but {"summary": "yes"}, having read {"name": "app"}"#,
            "```\n{\"summary\": ...}\n```\nso:\n```\n{\"summary\": \"yes\"}\n```",
        ] {
            assert_eq!(summary(message).as_deref(), Ok("yes"), "{message}");
        }
    }

    #[test]
    fn neither_a_draft_nor_a_part_stands_in_for_a_broken_answer() {
        for (message, reason) in [
            ("All good!", "no JSON object"),
            (r#"{"summary": 1}"#, "wrong shape"),
            (r#"{"inner": {"summary": "part"}}"#, "missing field `summary`"),
            (r#"{"a": oops, "inner": {"summary": "part"}}"#, "not valid"),
            (r#"{"summary": "draft"} then {"summary": "cu"#, "not valid"),
        ] {
            assert!(summary(message).unwrap_err().contains(reason), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn any_answer_survives_prose_and_no_part_of_it_is_one(
            text in "[{}\"`\\\\\n é]{0,20}", before in "[^{]*", after in "[^{]*", cut in 0..99usize,
        ) {
            let json = serde_json::json!({"summary": text}).to_string();
            prop_assert_eq!(summary(&format!("{before}\n```json\n{json}\n```{after}")), Ok(text));
            prop_assert!(summary(&json[..json.floor_char_boundary(cut % json.len())]).is_err());
        }
    }
}
