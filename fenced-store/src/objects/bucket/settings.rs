//! From a URL and the environment to a service's client.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use lock_core::Url;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};

use super::Service;
use crate::{Error, ErrorKind, Result};

/// It covers a whole request. The crate's own 30 s would fail uploads on a slow line.
const REQUEST_TIMEOUT: &str = "2m";

/// A few seconds' worth, so that the cause is reported before the step's own time is up.
const RETRIES: usize = 5;

/// Builds a client as `$builder::from_env` does, with the URL's parameters on top.
macro_rules! client {
    ($builder:ty, $name_bucket:ident, $variables:literal, $url:expr, $params:expr) => {{
        let (bucket, prefix) = $url.path().split_once('/').unwrap_or(($url.path(), ""));
        let retry = RetryConfig { max_retries: RETRIES, ..RetryConfig::default() };
        let mut builder = <$builder>::from_env().with_retry(retry);
        for (key, value) in with_defaults($params, $variables) {
            builder = builder.with_config(key.parse().map_err(invalid)?, value);
        }
        service($url, prefix, || builder.$name_bucket(bucket).build())
    }};
}

#[cfg(feature = "s3")]
pub(in crate::objects) fn s3(url: &Url) -> Result<Service> {
    use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

    let examples = ["endpoint", "region", "access_key_id", "secret_access_key"];
    let mut params = params::<Key>(url, &examples)?;
    // AWS_ENDPOINT_URL_S3 would otherwise win over the URL, and lead to another store.
    if let Some((_, endpoint)) = params.iter().find(|it| matches!(it.0.parse(), Ok(Key::Endpoint)))
    {
        params.insert("aws_endpoint_url_s3", *endpoint);
    }
    client!(AmazonS3Builder, with_bucket_name, "AWS", url, params)
}

#[cfg(feature = "gcs")]
pub(in crate::objects) fn gcs(url: &Url) -> Result<Service> {
    use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};

    let params = params::<GoogleConfigKey>(url, &["service_account", "base_url"])?;
    client!(GoogleCloudStorageBuilder, with_bucket_name, "GOOGLE", url, params)
}

#[cfg(feature = "azure")]
pub(in crate::objects) fn azure(url: &Url) -> Result<Service> {
    use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

    let params = params::<AzureConfigKey>(url, &["account_name", "access_key", "endpoint"])?;
    client!(MicrosoftAzureBuilder, with_container_name, "AZURE", url, params)
}

fn params<'a, Key: FromStr>(url: &'a Url, examples: &[&str]) -> Result<BTreeMap<&'a str, &'a str>> {
    let params = url.expose_params_if(|key| key.parse::<Key>().is_ok(), examples)?;
    // The server would get a request for something else, and answer that.
    match params.values().any(|value| value.starts_with("http") && value.contains(['?', ';', '#']))
    {
        true => {
            Err(Error::invalid("the URL's parameters follow one `?`, and are separated by `&`"))
        }
        false => Ok(params),
    }
}

/// Puts Fenced's defaults before `params`, except those that a variable has set.
fn with_defaults<'a>(params: BTreeMap<&'a str, &'a str>, prefix: &str) -> Vec<(&'a str, &'a str)> {
    let variable = |key: &str| std::env::var(format!("{prefix}_{}", key.to_uppercase())).ok();
    let is_endpoint = |key: &&str| key.contains("endpoint") || key.ends_with("base_url");
    let given = params.iter().filter(|it| is_endpoint(it.0)).map(|it| it.1.to_string());
    let set = ["endpoint", "endpoint_url", "endpoint_url_s3", "storage_endpoint", "base_url"];
    // Whoever writes `http://` has asked for it.
    let is_plain =
        given.chain(set.into_iter().filter_map(variable)).any(|it| it.starts_with("http://"));

    let mut settings = vec![("timeout", REQUEST_TIMEOUT)];
    settings.extend(is_plain.then_some(("allow_http", "true")));
    settings.retain(|(key, _)| variable(key).is_none());
    settings.extend(params);
    settings
}

fn service<S: ObjectStore>(
    url: &Url,
    prefix: &str,
    build: impl FnOnce() -> object_store::Result<S>,
) -> Result<Service> {
    if url.tls().is_some() {
        return Err(Error::invalid(
            "an object store takes no tls_ parameter: give an https:// endpoint, \
             and name a private authority's file in SSL_CERT_FILE",
        ));
    }
    // The HTTP client panics if the process has no provider. One that it has installed is kept.
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(Service::new(Arc::new(build().map_err(invalid)?), Path::parse(prefix).map_err(invalid)?))
}

fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Invalid, error)
}
