//! Reads the claims of a JSON Web Token, and makes one that no server would take.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

/// The claim from which Codex and pi learn the account.
const ACCOUNT: &str = "https://api.openai.com/auth";
const SHOWN: [&str; 4] = [
    "chatgpt_account_id",
    "chatgpt_plan_type",
    "chatgpt_account_is_fedramp",
    "chatgpt_compute_residency",
];

/// Null for what is no such token. The signature is not checked.
pub(super) fn claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).unwrap_or_default().trim_end_matches('=');
    let bytes = URL_SAFE_NO_PAD.decode(payload).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

/// A token with those claims of `real` that a CLI needs, and `signature` as it is.
pub(super) fn stand_in(real: &str, expiry: u64, signature: &str) -> String {
    let real = claims(real);
    let mut claims = json!({"exp": expiry, ACCOUNT: {}});
    for name in SHOWN {
        if let Some(value) = real[ACCOUNT].get(name) {
            claims[ACCOUNT][name] = value.clone();
        }
    }
    let encode = |part: Value| URL_SAFE_NO_PAD.encode(part.to_string());
    format!("{}.{}.{signature}", encode(json!({"alg": "none", "typ": "JWT"})), encode(claims))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_stand_in_keeps_the_account_and_no_other_claim(account in ".{0,20}", other in ".{0,20}") {
            let real = json!({"email": other, ACCOUNT: {SHOWN[0]: account, "user_id": other}});
            let real = format!("e30.{}.signed", URL_SAFE_NO_PAD.encode(real.to_string()));
            let expected = json!({"exp": 9, ACCOUNT: {SHOWN[0]: account}});
            prop_assert_eq!(claims(&stand_in(&real, 9, "x")), expected);
            prop_assert_eq!(&claims(&stand_in(&other, 9, "x"))["exp"], 9);
        }
    }
}
