use lock_core::url::Scheme;
use lock_core::{ErrorKind, Locks, Result, Url};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

const NETWORKED: &str = "postgres|mysql|redis|rediss|redis\\+cluster|redis\\+sentinel|etcd|zk";

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// All that a URL, or the refusal of it, can put in a log.
fn printed(text: &str) -> String {
    let shown = |url: Url| format!("{url} {url:?} {:?}", url.expose_params(&["password"]).err());
    text.parse().map_or_else(|error| format!("{error} {error:?}"), shown)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_part_is_read_back(
        scheme in NETWORKED,
        (user, password) in (r"[^\x00]{1,12}", r"[^\x00]{1,12}"),
        hosts in prop::collection::vec((r"[a-z][a-z0-9.-]{0,9}|\[::1\]", 1..=u16::MAX), 1..4),
        (path, value) in (r"[^\x00/]{0,12}", r"[^\x00]{0,12}"),
    ) {
        let hosts: Vec<_> = hosts.iter().map(|(name, port)| format!("{name}:{port}")).collect();
        let login = format!("{}:{}", encode(&user), encode(&password));
        let place = format!("{}/{}", hosts.join(","), encode(&path));
        let url: Url = format!("{scheme}://{login}@{place}?key={}", encode(&value)).parse()?;

        prop_assert_eq!((url.user(), url.expose_password()), (Some(&*user), Some(&*password)));
        prop_assert_eq!(url.hosts().iter().map(ToString::to_string).collect::<Vec<_>>(), hosts);
        prop_assert_eq!(url.path(), path);
        prop_assert_eq!(url.expose_params(&["key"])?["key"], value);
    }

    /// The password is pasted in unescaped, and the URL around it may be wrong as well.
    #[test]
    fn no_part_of_a_password_is_printed(
        scheme in prop_oneof![4 => NETWORKED, 1 => "memory|http|"],
        separator in prop_oneof![4 => "://", 1 => ":/|:|"],
        password in r"([0-9]{0,2}[ :/?#@&=%,;\[\]]{0,2}S3CRET){1,3}",
        rest in r"(host|host:5432|host:x|\[::1|a,b|)(/db)?(\?x=1|\?x|\?namespace=!)?",
    ) {
        let shown = printed(&format!("{scheme}{separator}user:{password}@{rest}"));
        prop_assert!(!shown.to_uppercase().contains("S3CRET"), "{}", shown);
    }

    #[test]
    fn any_text_is_read_or_refused_in_one_line(
        text in r"(?s)(redis://|sqlite:|zk://\[|postgres://)?(.|[:/?@,%&=\[\]0]){0,30}",
    ) {
        prop_assert!(!printed(&text).contains(char::is_control));
    }
}

#[test]
fn a_password_among_the_parameters_is_not_printed() {
    for text in [
        "postgres://host/db?password=S3CRET",
        "postgres://host/db?password=S3CRET&password=S3CRET",
        "postgres://host/db?password=S3CRET%ff",
        "postgres://host/db?S3CRET",
        "postgres://host/db&password=S3CRET",
        "postgres://host/db;password=S3CRET",
        "host=db password=S3CRET",
    ] {
        assert!(!printed(text).contains("S3CRET"), "{}", printed(text));
    }
}

#[test]
fn the_usual_other_forms_work() -> Result<()> {
    for (text, scheme, host, tls) in [
        ("postgresql://db", Scheme::Postgres, "db:5432", false),
        ("  POSTGRES://db:1/\n", Scheme::Postgres, "db:1", false),
        ("MariaDB://db", Scheme::MySql, "db:3306", false),
        ("valkey://[::1]", Scheme::Redis, "[::1]:6379", false),
        ("rediss://:pw@cache", Scheme::Redis, "cache:6379", true),
        ("valkey+sentinel://s/main", Scheme::RedisSentinel, "s:26379", false),
        ("Redis+Cluster://a:7000, b:7001", Scheme::RedisCluster, "a:7000", false),
        ("etcds://[2001:db8::1]:1,e", Scheme::Etcd, "[2001:db8::1]:1", true),
        ("etcd://e?tls_ca=ca.pem", Scheme::Etcd, "e:2379", true),
        ("zookeeper://z/app/", Scheme::ZooKeeper, "z:2181", false),
    ] {
        let url: Url = text.parse()?;
        let read = (url.scheme(), url.hosts()[0].to_string(), url.tls().is_some());
        assert_eq!(read, (scheme, host.into(), tls), "{text}");
    }
    for (text, path) in [("sqlite:a.db", "a.db"), ("sqlite:///x/a@b%20c.db", "/x/a@b c.db")] {
        assert_eq!(text.parse::<Url>()?.path(), path);
    }
    Ok(())
}

#[tokio::test]
async fn an_object_store_is_a_path_that_shows_no_key_and_holds_no_locks() -> Result<()> {
    for (text, path, shown) in [
        ("s3://logs/a%20b/?secret_access_key=S3CRET", "logs/a b", "s3://logs/a b"),
        ("GS://logs?namespace=shop", "logs", "gs://logs"),
        ("az://logs/a?endpoint=http://h:1/x", "logs/a", "az://logs/a"),
        ("file:///srv/reports", "/srv/reports", "file:///srv/reports"),
    ] {
        let url: Url = text.parse()?;
        assert_eq!((url.path(), url.to_string().as_str()), (path, shown));
        let error = Locks::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains("cannot hold locks"), "{error}");
    }
    for text in ["s3://KEY:S3CRET@logs", "s3://KEY:a/S3CRET@logs", "s3://a/S3CRET@logs"] {
        assert!(!text.parse::<Url>().unwrap_err().to_string().contains("S3CRET"));
    }
    Ok(())
}

#[test]
fn a_wrong_url_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "must start with"),
        ("localhost:6379", "must start with"),
        ("redis://", "no host"),
        ("redis://host:65536", "port"),
        ("etcd://::1", "IPv6"),
        ("zk://host?tls_cert=a.pem", "together"),
        ("postgres://host/db&sslmode=require", "follow a `?`"),
        ("postgres://host/db?sslmode=disable;password=S3CRET", "separated by `&`"),
        ("s3://", "BUCKET/PREFIX"),
        ("s3://localhost:9000/bucket", "endpoint"),
        ("file://relative", "three slashes"),
        ("file:dev.db", "sqlite://PATH"),
        ("memory://shared", "no host"),
        ("memory://?namespace=a.b", "a namespace is"),
        ("memory://?namspace=shop", "namspace"),
        (&format!("memory://?x={}", "x".repeat(9000)), "at most"),
    ] {
        let read = text.parse::<Url>().and_then(|url| url.expose_params(&[]).map(drop));
        let error = read.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn the_namespace_comes_from_the_url_or_the_builder_and_they_must_agree() -> Result<()> {
    let url = "memory://?namespace=shop";
    assert_eq!(Locks::connect(url).await?.namespace(), "shop");
    assert_eq!(Locks::builder().namespace("shop").connect(url).await?.namespace(), "shop");
    assert!(Locks::builder().namespace("bank").connect(url).await.is_err());
    Ok(())
}

#[cfg(not(feature = "etcd"))]
#[tokio::test]
async fn an_etcd_url_without_the_feature_says_how_to_add_it() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("etcd://user:S3CRET@{}", silent.local_addr().unwrap());
    let error = Locks::connect(url).await.unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(message.contains("protoc") && message.contains("--features etcd"), "{message}");
    assert!(!message.contains("S3CRET"), "{message}");
}
