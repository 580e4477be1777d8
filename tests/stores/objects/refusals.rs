//! Servers, URLs and stored data that cannot be trusted.

use anyhow::{Context, Result, ensure};
use fenced_conformance::stores::{Fixture, fails, token};
use fenced_store::ErrorKind::Invalid;
use fenced_store::object_store::{ObjectStoreExt, local::LocalFileSystem, path::Path};
use fenced_store::{Namespace, ObjectDb, Severity, Store};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{self, Kind};

use super::mock::{Conditions, Mock};
use super::{Bucket, mocked, on, put};

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        Kind::OBJECTS,
        [
            a_store_that_was_never_used_is_refused_and_not_made,
            the_race_passes_and_leaves_nothing,
            a_newer_or_damaged_manifest_is_refused,
        ]
    );
    on!(suite, [Kind::S3], [a_wrong_setting_is_named_and_no_secret_is]);
    mocked!(
        suite,
        [
            a_server_that_ignores_conditions_is_refused,
            a_server_that_checks_and_then_writes_fails_the_race,
            a_name_takes_ten_thousand_objects_and_no_more,
        ]
    );
}

async fn a_store_that_was_never_used_is_refused_and_not_made(bucket: Bucket) -> Result<()> {
    let error = fails(Invalid, Store::open(bucket.link.to_string()).await)?;
    ensure!(error.to_string().contains("no store here"), "{error}");
    fails(Invalid, bucket.db.snapshot(&Namespace::default(), "a").await)?;
    ensure!(bucket.link.stored_objects().await?.is_empty());
    Ok(())
}

async fn the_race_passes_and_leaves_nothing(bucket: Bucket) -> Result<()> {
    let store = bucket.store().await?;
    let before = bucket.link.stored_objects().await?.len();
    let findings = store.admin().check().await?;
    ensure!(findings.iter().all(|it| it.severity == Severity::Ok), "{findings:?}");
    ensure!(bucket.link.stored_objects().await?.len() == before);
    Ok(())
}

async fn a_newer_or_damaged_manifest_is_refused(bucket: Bucket) -> Result<()> {
    put(&mut bucket.claim("a", 1).await?, "a", "1").await?;
    let (plain, stored) = (bucket.link.plain_objects()?, bucket.link.stored_objects().await?);
    let manifest = stored.iter().find(|(path, size)| path.contains("/names/") && *size > 0);
    let path = Path::parse(&manifest.context("no manifest")?.0)?;
    let text = String::from_utf8(plain.get(&path).await?.bytes().await?.into())?;
    for (spoilt, cause) in [
        (text.replace(r#""format":1"#, r#""format":2"#), "upgrade"),
        (text.replace(r#""id":""#, r#""id":"../"#), "damaged"),
        (text[..20].into(), "damaged"),
    ] {
        plain.put(&path, spoilt.into()).await?;
        let error = fails(Invalid, bucket.store().await?.claim(token("a", 2)?).await)?;
        ensure!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

async fn a_wrong_setting_is_named_and_no_secret_is(bucket: Bucket) -> Result<()> {
    let with = |key, value| bucket.link.clone().param(key, value).to_string();
    for (url, cause) in [
        (with("secret_access_key", "S3CRET"), "SignatureDoesNotMatch"),
        (with("endpiont", "S3CRET"), "endpiont"),
        (with("endpoint", "http://not a host"), "URI"),
        (with("tls_ca", "ca.pem"), "SSL_CERT_FILE"),
        (with("allow_http", "false"), "scheme"),
        (with("conditional_put", "disabled"), "conditional"),
        (bucket.link.to_string().replace("s3://fenced/", "s3://missing/"), "NoSuchBucket"),
    ] {
        let error = fails(Invalid, Store::new(url).await)?.to_string();
        let has_secret = error.contains("S3CRET") || error.contains(servers::PASSWORD);
        ensure!(error.contains(cause) && !has_secret, "{error}");
    }
    Ok(())
}

async fn a_server_that_ignores_conditions_is_refused() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let local = ObjectDb::new(LocalFileSystem::new_with_prefix(&directory)?, "");
    for db in [Mock::new(Conditions::Ignored).db(), local] {
        for opened in [Store::new(db.clone()).await, Store::open(db).await] {
            let error = fails(Invalid, opened)?;
            ensure!(error.to_string().contains("conditional puts"), "{error}");
        }
    }
    Ok(())
}

async fn a_server_that_checks_and_then_writes_fails_the_race() -> Result<()> {
    let findings = Store::new(Mock::new(Conditions::Racy).db()).await?.admin().check().await?;
    ensure!(findings.iter().any(|it| it.severity == Severity::Problem), "{findings:?}");
    Ok(())
}

async fn a_name_takes_ten_thousand_objects_and_no_more() -> Result<()> {
    let mut claim = Store::new(Mock::default().db()).await?.claim(token("a", 1)?).await?;
    let mut tx = claim.begin().await?;
    for key in 0..10_000 {
        tx.put(&key.to_string(), "").await?;
    }
    tx.commit().await?;
    fails(Invalid, put(&mut claim, "one more", "").await)?;
    Ok(put(&mut claim, "0", "again").await?)
}
