//! Redis's commands, and that a transaction never stops halfway through them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_conformance::stores::{fails, token};
use fenced_store::ErrorKind::{Invalid, Unavailable};
use fenced_store::{Claim, Error, RedisConnection, RedisDb, Store};
use fenced_tests::runner::Suite;
use fenced_tests::servers::Kind;
use redis::Cmd;

use super::{Keys, says};

const HOUR: Duration = Duration::from_secs(3600);

pub fn register(suite: &mut Suite) {
    on!(
        suite,
        [Kind::Redis],
        [
            every_command_writes_ordinary_keys,
            a_read_never_misses_a_write_of_its_transaction,
            generated_commands_are_applied_all_or_none,
            a_counter_is_exact_to_its_ends,
            a_forbidden_command_leaves_nothing,
            a_full_server_takes_all_or_nothing_and_lets_keys_go,
        ]
    );
}

async fn claim(url: String) -> Result<Claim<RedisDb>> {
    Ok(Store::new(RedisDb::connect(url).await?).await?.claim(token("a", 1)?).await?)
}

/// Sets `first` and then does `writes`, in one transaction.
async fn commit(
    claim: &mut Claim<RedisDb>,
    writes: impl FnOnce(&mut RedisConnection) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut tx = claim.begin().await?;
    tx.incr_by("first", 1)?;
    // The commit fails with it.
    drop(writes(&mut tx));
    tx.commit().await
}

async fn every_command_writes_ordinary_keys(keys: Keys) -> Result<()> {
    let mut claim = claim(keys.0.url()).await?;
    let writes = commit(&mut claim, |tx| {
        tx.set("bytes", b"\0\xff\r\n")?;
        tx.set_ex("kept", 1, HOUR).and(tx.persist("kept"))?;
        tx.set("fading", 1).and(tx.expire("fading", HOUR))?;
        tx.set("gone", 1).and(tx.del("gone"))?;
        tx.hset("hash", "a", 1).and(tx.hset("hash", "b", "x")).and(tx.hdel("hash", "b"))?;
        tx.hincr_by("hash", "a", 2)?;
        (1..=6).try_for_each(|value| tx.rpush("list", value))?;
        tx.lpush("list", 0).and(tx.lpop("list")).and(tx.rpop("list"))?;
        tx.lrem("list", 0, 2).and(tx.ltrim("list", 0, -2))?;
        tx.sadd("set", 1).and(tx.sadd("set", 2)).and(tx.srem("set", 1))?;
        tx.zadd("zset", "a", 1.5).and(tx.zincr_by("zset", "a", 1.0))?;
        tx.zadd("zset", "b", f64::MAX)
            .and(tx.zadd("zset", "b", 5e-324))
            .and(tx.zrem("zset", "b"))?;
        tx.xadd("stream", [("a", 1)]).and(tx.xadd("stream", [("a", 2)]))?;
        tx.xtrim("stream", 1)
    });
    writes.await?;
    ensure!(keys.0.redis::<Vec<u8>>(&["GET", "bytes"]).await? == b"\0\xff\r\n");
    ensure!(keys.0.redis::<i64>(&["TTL", "kept"]).await? == -1);
    ensure!(keys.0.redis::<i64>(&["TTL", "fading"]).await? > 3000);

    let mut read = claim.read().await?;
    let strings: Vec<Option<i64>> = read.query(&Cmd::mget(&["gone", "kept"])).await?;
    ensure!(strings == [None, Some(1)]);
    let hash: BTreeMap<String, i64> = read.query(&Cmd::hgetall("hash")).await?;
    ensure!(hash == [("a".into(), 3)].into());
    ensure!(read.query::<Vec<i64>>(&Cmd::lrange("list", 0, -1)).await? == [1, 3, 4]);
    ensure!(read.query::<Vec<i64>>(&Cmd::smembers("set")).await? == [2]);
    let scores: Vec<(String, f64)> = read.query(&Cmd::zrange_withscores("zset", 0, -1)).await?;
    ensure!(scores == [("a".into(), 2.5)]);
    ensure!(read.query::<i64>(redis::cmd("XLEN").arg("stream")).await? == 1);

    for command in [Cmd::set("kept", 2), Cmd::get("list"), redis::cmd("NOSUCH"), Cmd::new()] {
        fails(Invalid, read.query::<()>(&command).await)?;
    }
    fails(Invalid, read.get::<i64>("bytes").await)?;
    keys.expect("kept", 1).await
}

async fn a_read_never_misses_a_write_of_its_transaction(keys: Keys) -> Result<()> {
    keys.plain_set("gone", "1").await?;
    let mut claim = claim(keys.0.url()).await?;
    let mut tx = claim.begin().await?;
    tx.set("set", 1).and(tx.del("gone")).and(tx.set("counted", 1)).and(tx.incr_by("counted", 1))?;
    ensure!(tx.get::<i64>("set").await? == 1);
    ensure!(tx.get::<Option<i64>>("gone").await?.is_none());
    ensure!(tx.get::<Option<i64>>("other").await?.is_none());
    says(Invalid, "read first", tx.get::<i64>("counted").await)?;
    for command in [Cmd::mget(&["other", "set"]), Cmd::keys("*")] {
        says(Invalid, "read first", tx.query::<()>(&command).await)?;
    }
    Ok(tx.commit().await?)
}

/// Commands of every type meet on two keys, as does what earlier transactions left there.
async fn generated_commands_are_applied_all_or_none(keys: Keys) -> Result<()> {
    const VALUES: [&str; 7] =
        ["1", "x", "01", "-0", "", "9223372036854775807", "-9223372036854775808"];
    const AMOUNTS: [i64; 5] = [1, -1, 0, i64::MAX, i64::MIN];
    let (mut claim, mut random) = (claim(keys.0.url()).await?, fastrand::Rng::with_seed(1));
    let (mut applied, mut refusals) = (0, String::new());
    for _ in 0..3000 {
        let writes = commit(&mut claim, |tx| {
            (0..random.usize(1..4)).try_for_each(|_| {
                let (key, field) = (["a", "b"][random.usize(..2)], ["", "f"][random.usize(..2)]);
                let (value, by) = (VALUES[random.usize(..7)], AMOUNTS[random.usize(..5)]);
                match random.u8(..18) {
                    0 | 1 => tx.set(key, value),
                    2 | 3 => tx.del(key),
                    4..=6 => tx.incr_by(key, by),
                    7 | 8 => tx.hset(key, field, value),
                    9 | 10 => tx.hincr_by(key, field, by),
                    11 => tx.hdel(key, field),
                    12 => tx.rpush(key, value),
                    13 => tx.lpop(key),
                    14 => tx.sadd(key, value),
                    15 => tx.zincr_by(key, value, f64::MAX * by.signum() as f64),
                    16 => tx.xadd(key, [(field, value)]),
                    _ => tx.expire(key, HOUR),
                }
            })
        });
        match writes.await {
            Ok(()) => applied += 1,
            refused => refusals += &fails(Invalid, refused)?.to_string(),
        }
    }
    ensure!(applied > 500, "only {applied} were applied");
    for reason in ["is not an integer", "a would overflow", "and not a hash", "delete it first"] {
        ensure!(refusals.contains(reason), "nothing was refused with {reason:?}");
    }
    let last = "18446744073709551615-18446744073709551615";
    keys.0.redis::<()>(&["XADD", "ended", last, "a", "b"]).await?;
    says(Invalid, "no ids left", commit(&mut claim, |tx| tx.xadd("ended", [(1, 2)])).await)?;
    fails(Invalid, commit(&mut claim, |tx| tx.zadd("z", 1, f64::NAN)).await)?;
    fails(Invalid, commit(&mut claim, |tx| tx.set_ex("a", 1, Duration::ZERO)).await)?;
    fails(Invalid, commit(&mut claim, |tx| tx.expire("a", Duration::MAX)).await)?;
    fails(Invalid, commit(&mut claim, |tx| tx.xadd("x", (0..9000).map(|it| (it, it)))).await)?;
    keys.expect("first", applied).await
}

async fn a_counter_is_exact_to_its_ends(keys: Keys) -> Result<()> {
    let mut claim = claim(keys.0.url()).await?;
    for (end, step) in [(i64::MAX, 1), (i64::MIN, -1)] {
        keys.plain_set("n", &(end - 2 * step).to_string()).await?;
        says(Invalid, "overflow", commit(&mut claim, |tx| tx.incr_by("n", 3 * step)).await)?;
        commit(&mut claim, |tx| tx.incr_by("n", 2 * step)).await?;
        keys.expect("n", end).await?;
    }
    keys.expect("first", 2).await
}

async fn a_forbidden_command_leaves_nothing(keys: Keys) -> Result<()> {
    let page = include_str!("../../../docs/stores/redis.md");
    let rules = page.split("```").find(|it| it.contains("ACL SETUSER")).unwrap_or_default();
    let rules = rules.split_whitespace().skip(1).chain(["~first", "+get", "+incrby"]);
    keys.0.redis::<()>(&rules.collect::<Vec<_>>()).await?;
    let mut claim = claim(keys.0.link().login("app", "PASSWORD").to_string()).await?;
    says(Invalid, "SADD", commit(&mut claim, |tx| tx.sadd("shop:a", 1)).await)?;
    fails(Invalid, commit(&mut claim, |tx| tx.incr_by("elsewhere", 1)).await)?;
    keys.expect("first", 0).await?;
    Ok(commit(&mut claim, |tx| tx.incr_by("shop:a", 1)).await?)
}

async fn a_full_server_takes_all_or_nothing_and_lets_keys_go(keys: Keys) -> Result<()> {
    let mut old = claim(keys.0.url()).await?;
    keys.0.redis::<()>(&["CONFIG", "SET", "maxmemory", "8mb"]).await?;
    // Each is sent while there is room, and what it writes takes more than there is.
    let fill = |tx: &mut RedisConnection| (0..9000).try_for_each(|it| tx.set(format!("{it}"), it));
    let mut applied = 0;
    let full = loop {
        let round =
            |tx: &mut RedisConnection| fill(tx).and(tx.rpush("ballast", vec![0_u8; 1 << 20]));
        match commit(&mut old, round).await {
            Ok(()) if applied < 20 => applied += 1,
            full => break full,
        }
    };
    says(Unavailable, "out of memory", full)?;
    keys.expect("first", applied).await?;
    ensure!(keys.0.redis::<i64>(&["LLEN", "ballast"]).await? == applied);

    keys.0.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await?;
    let store = Store::new(RedisDb::connect(keys.0.url()).await?).await?;
    let mut new = store.claim(token("a", 2)?).await?;
    let mut tx = new.begin().await?;
    ensure!(tx.get::<i64>("first").await? == applied);
    tx.del("first")?;
    tx.commit().await?;
    keys.expect("first", 0).await
}
