//! Tells a token's renewal from its replacement by a token for somewhere else.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;

/// Whether both are JWTs from one signer, for one subject and audience.
pub fn renews(new: &str, old: &str) -> bool {
    identity(new).is_some_and(|new| Some(new) == identity(old))
}

fn identity(token: &str) -> Option<(&str, [Value; 3])> {
    let mut parts = token.trim().split('.');
    // The header names the signing key, which tells apart clusters that share the default issuer.
    let header = parts.next()?;
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(parts.next()?).ok()?).ok()?;
    Some((header, ["iss", "sub", "aud"].map(|claim| claims[claim].clone())))
}
