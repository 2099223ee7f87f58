//! Checks a secret that a caller offers.

use hmac_sha256::Hash;

/// Hashes are compared, so that timing tells nothing about the secret.
pub fn is_same_secret(offered: impl AsRef<[u8]>, secret: impl AsRef<[u8]>) -> bool {
    Hash::verify(offered, &Hash::hash(secret.as_ref()))
}
