//! Names are bytes, and neither names nor namespaces get in each other's way.

use anyhow::Result;
use fenced_store::{ErrorKind::Invalid, Token};
use lock_core::Name;

use crate::{
    names::awkward_names,
    stores::{Fixture, Rig, fails, token},
};

cases!(
    Nothing: [
        awkward_names_are_independent,
        one_transaction_covers_the_most_names_allowed,
        namespaces_are_independent,
    ],
    Nothing if (F::MAX_NAMES < Name::MAX_PER_CALL): [one_name_more_is_refused],
);

async fn awkward_names_are_independent<F: Fixture>(rig: Rig<F>) -> Result<()> {
    // Falling numbers: of two names that shared a fence, the second would be stale.
    let (names, numbers) = (awkward_names(), (1..1000).rev());
    let tokens = names.iter().zip(numbers).map(|(name, number)| token(name, number));
    let tokens = tokens.collect::<Result<Vec<_>>>()?;
    for tokens in tokens.chunks(F::MAX_NAMES) {
        rig.write(&mut rig.store.claim(tokens).await?, "a", 1).await?;
    }
    for token in &tokens {
        rig.expect_current(token).await?;
    }
    Ok(())
}

async fn one_transaction_covers_the_most_names_allowed<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let tokens = (0..F::MAX_NAMES).map(|index| token(&format!("{index:0256}"), 1));
    let tokens = tokens.collect::<Result<Vec<_>>>()?;
    let mut claim = rig.store.claim(&tokens).await?;
    rig.write(&mut claim, "a", 1).await?;
    rig.rival.revoke(&tokens[F::MAX_NAMES - 1]).await?;
    rig.refuses(&mut claim).await?;
    rig.expect("a", 1).await
}

async fn one_name_more_is_refused<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let tokens = (0..=F::MAX_NAMES).map(|index| token(&index.to_string(), 1));
    let mut claim = rig.store.claim(tokens.collect::<Result<Vec<_>>>()?).await?;
    fails(Invalid, claim.read().await)?;
    fails(Invalid, claim.begin().await).map(drop)
}

async fn namespaces_are_independent<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let within = |namespace: &str, name: &str, number: i64| {
        Token::new(namespace.parse()?, Name::new(name)?, number, fastrand::u128(..).into())
    };
    let (high, low) = (within("shop", "a", 9)?, within("Shop", "a", 2)?);
    let (mut first, mut second) = tokio::try_join!(rig.store.claim(&high), rig.store.claim(&low))?;
    rig.write(&mut first, "a", 1).await?;
    fails(Invalid, rig.store.claim([high.clone(), within("Shop", "b", 9)?]).await)?;

    rig.store.erase_namespace(high.namespace()).await?;
    rig.refuses(&mut first).await?;
    drop(rig.store.claim(within("shop", "a", 1)?).await?);
    Ok(rig.write(&mut second, "a", 2).await?)
}
