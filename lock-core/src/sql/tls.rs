//! What a URL says about TLS.
//!
//! sqlx takes the parameters of libpq and MySQL, but ignores the authority unless the mode is one
//! that verifies. Here, naming an authority asks for the server's certificate to be checked.

use std::collections::BTreeMap;
use std::path::Path;

use crate::crypto::ensure_provider;
use crate::url::TlsFiles;
use crate::{Error, Result};

type Params<'a> = BTreeMap<&'a str, &'a str>;

#[cfg(feature = "sqlx-postgres")]
pub(super) fn postgres(
    mut options: sqlx::postgres::PgConnectOptions,
    files: Option<&TlsFiles>,
    params: &Params<'_>,
) -> Result<sqlx::postgres::PgConnectOptions> {
    use sqlx::postgres::PgSslMode::{self, Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};

    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mode = either(params, &["sslmode", "ssl-mode"])?;
    let named = either(params, &["sslrootcert", "ssl-root-cert", "ssl-ca"])?;
    if let Some(files) = files {
        options = options.ssl_mode(VerifyFull);
        if let Some(ca) = &files.ca {
            options = options.ssl_root_cert(readable(ca)?);
        }
        if let Some((cert, key)) = &files.identity {
            options = options.ssl_client_cert(readable(cert)?).ssl_client_key(readable(key)?);
        }
        return Ok(options);
    }
    // sqlx would take a misspelt one for `prefer`.
    if mode.is_none() && variable("PGSSLMODE").is_some_and(|it| it.parse::<PgSslMode>().is_err()) {
        return Err(Error::invalid(
            "PGSSLMODE must be disable, allow, prefer, require, verify-ca or verify-full",
        ));
    }

    let socket = options.get_socket().is_some() || options.get_host().starts_with('/');
    let mode = options.get_ssl_mode();
    // An authority from the environment may be meant for other servers than one that has no TLS.
    if matches!(mode, Disable | Allow) || matches!(mode, Prefer) && (named.is_none() || socket) {
        return Ok(options);
    }
    let ca = named.map(str::to_owned).or_else(|| variable("PGSSLROOTCERT")).or_else(|| {
        let default = format!("{}/.postgresql/root.crt", variable("HOME")?);
        Path::new(&default).exists().then_some(default)
    });
    options = match ca.as_deref() {
        None if matches!(mode, Require) => return Ok(options),
        None => options,
        // Anyone can get a certificate from a public authority, so only its name proves anything.
        Some("system") => return Ok(options.ssl_root_cert_from_pem(vec![]).ssl_mode(VerifyFull)),
        Some(pem) if pem.trim_start().starts_with("-----BEGIN") => {
            options.ssl_root_cert_from_pem(pem.into())
        }
        Some(path) => options.ssl_root_cert(readable(path.as_ref())?),
    };
    if matches!(mode, VerifyFull) {
        return Ok(options);
    }
    ensure_provider();
    Ok(options.ssl_mode(VerifyCa))
}

#[cfg(feature = "sqlx-mysql")]
pub(super) fn mysql(
    mut options: sqlx::mysql::MySqlConnectOptions,
    files: Option<&TlsFiles>,
    params: &Params<'_>,
) -> Result<sqlx::mysql::MySqlConnectOptions> {
    use sqlx::mysql::MySqlSslMode::{Disabled, Preferred, Required, VerifyCa, VerifyIdentity};

    either(params, &["ssl-mode", "sslmode"])?;
    let named = either(params, &["ssl-ca", "sslca"])?;
    if let Some(files) = files {
        options = options.ssl_mode(VerifyIdentity);
        if let Some(ca) = &files.ca {
            options = options.ssl_ca(readable(ca)?);
        }
        if let Some((cert, key)) = &files.identity {
            options = options.ssl_client_cert(readable(cert)?).ssl_client_key(readable(key)?);
        }
        return Ok(options);
    }
    let mode = options.get_ssl_mode();
    if matches!(mode, Disabled) || matches!(mode, Preferred | Required) && named.is_none() {
        return Ok(options);
    }
    named.map(|ca| readable(ca.as_ref())).transpose()?;
    if matches!(mode, VerifyIdentity) {
        return Ok(options);
    }
    ensure_provider();
    Ok(options.ssl_mode(VerifyCa))
}

/// The value of a parameter that has several spellings. Of two, sqlx would silently drop one.
fn either<'a>(params: &Params<'a>, spellings: &[&str]) -> Result<Option<&'a str>> {
    let given = spellings.iter().filter_map(|key| Some((key, *params.get(key)?)));
    let mut given = given.filter(|(_, value)| !value.is_empty());
    let Some((key, value)) = given.next() else { return Ok(None) };
    match given.find(|(_, other)| *other != value) {
        Some((other, _)) => {
            Err(Error::invalid(format!("`{key}` and `{other}` are the same parameter: give one")))
        }
        None => Ok(Some(value)),
    }
}

/// A missing file would otherwise look like a network error.
fn readable(path: &Path) -> Result<&Path> {
    let opened = std::fs::File::open(path);
    opened.map(|_| path).map_err(|error| Error::invalid(format!("cannot read {path:?}: {error}")))
}
