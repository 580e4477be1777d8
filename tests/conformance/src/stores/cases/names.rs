//! Names are bytes, and neither names nor namespaces get in each other's way.

use anyhow::Result;
use fenced_store::{
    ErrorKind::{Invalid, Stale},
    Token,
};
use lock_core::Name;

use crate::{
    names::awkward_names,
    stores::{Fixture, Rig, fails, token},
};

cases!(Nothing: [
    awkward_names_are_independent,
    one_transaction_covers_the_most_names_allowed,
    namespaces_are_independent,
]);

async fn awkward_names_are_independent<F: Fixture>(rig: Rig<F>) -> Result<()> {
    // Falling numbers: of two names that shared a fence, the second would be stale.
    let (names, numbers) = (awkward_names(), (1..1000).rev());
    let tokens = names.iter().zip(numbers).map(|(name, number)| token(name, number));
    let tokens = tokens.collect::<Result<Vec<_>>>()?;
    rig.write(&mut rig.store.claim(&tokens).await?, "a", 1).await?;
    for token in &tokens {
        rig.expect_current(token).await?;
    }
    Ok(())
}

async fn one_transaction_covers_the_most_names_allowed<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let tokens = (0..Name::MAX_PER_CALL).map(|index| token(&format!("{index:0256}"), 1));
    let tokens = tokens.collect::<Result<Vec<_>>>()?;
    let mut claim = rig.store.claim(&tokens).await?;
    rig.write(&mut claim, "a", 1).await?;
    rig.rival.revoke(&tokens[Name::MAX_PER_CALL - 1]).await?;
    fails(Stale, claim.begin().await)?;
    rig.expect("a", 1).await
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
    fails(Stale, first.begin().await)?;
    drop(rig.store.claim(within("shop", "a", 1)?).await?);
    Ok(rig.write(&mut second, "a", 2).await?)
}
