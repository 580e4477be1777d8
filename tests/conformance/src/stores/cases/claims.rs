//! Which tokens may claim, and what a claim does to the others.

use anyhow::{Result, ensure};
use fenced_store::ErrorKind::{Invalid, Stale};
use futures_util::future::join_all;

use crate::stores::{Fixture, Rig, fails, token};

cases!(Nothing: [
    two_readers_make_one_sale_in_either_order,
    a_claim_is_committed_before_any_transaction,
    the_current_token_can_claim_again,
    a_lower_number_is_stale,
    a_repeated_number_is_stale,
    one_of_many_grants_with_one_number_wins,
    the_highest_of_racing_claims_wins,
    revoking_shuts_out_a_token_and_those_before_it,
    revoking_spares_a_later_holder,
    large_numbers_are_exact,
    a_claim_of_no_or_contradictory_tokens_is_refused,
]);

async fn two_readers_make_one_sale_in_either_order<F: Fixture>(rig: Rig<F>) -> Result<()> {
    for (item, stale_writes_first) in [("early", true), ("late", false)] {
        let mut old = rig.store.claim(token(item, 33)?).await?;
        rig.write(&mut old, item, 1).await?;
        ensure!(rig.read(&mut old, item).await? == 1);
        let mut new = rig.rival.claim(token(item, 34)?).await?;
        ensure!(rig.read(&mut new, item).await? == 1);

        if stale_writes_first {
            fails(Stale, rig.write(&mut old, item, -1).await)?;
        }
        rig.write(&mut new, item, 0).await?;
        fails(Stale, rig.write(&mut old, item, -1).await)?;
        rig.expect(item, 0).await?;
    }
    Ok(())
}

async fn a_claim_is_committed_before_any_transaction<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let token = token("a", 7)?;
    let mut claim = rig.store.claim(&token).await?;
    rig.expect_current(&token).await?;
    claim.begin().await?.rollback().await?;
    rig.expect_current(&token).await
}

async fn the_current_token_can_claim_again<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let token = token("a", 7)?;
    let mut first = rig.store.claim(&token).await?;
    let mut second = rig.rival.claim([token.clone(), token]).await?;
    rig.write(&mut first, "a", 1).await?;
    rig.write(&mut second, "a", 2).await?;
    rig.expect("a", 2).await
}

async fn a_lower_number_is_stale<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut current = rig.store.claim(token("a", 34)?).await?;
    let error = fails(Stale, rig.rival.claim(token("a", 33)?).await)?.to_string();
    ensure!(["\"a\"", "33", "34"].iter().all(|part| error.contains(part)), "{error}");
    Ok(rig.write(&mut current, "a", 1).await?)
}

async fn a_repeated_number_is_stale<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut first = rig.store.claim(token("a", 7)?).await?;
    fails(Stale, rig.rival.claim(token("a", 7)?).await)?;
    Ok(rig.write(&mut first, "a", 1).await?)
}

async fn one_of_many_grants_with_one_number_wins<F: Fixture>(rig: Rig<F>) -> Result<()> {
    // The first round races to create the fence, and the rest to move it.
    for number in 1..=5 {
        let tokens = (0..6).map(|_| token("a", number)).collect::<Result<Vec<_>>>()?;
        let stores = [&rig.store, &rig.rival].into_iter().cycle();
        let claims = join_all(stores.zip(&tokens).map(|(store, token)| store.claim(token))).await;
        let (won, lost): (Vec<_>, Vec<_>) = claims.into_iter().partition(Result::is_ok);
        ensure!(won.len() == 1, "{won:?} won and {lost:?} lost");
        lost.into_iter().try_for_each(|claim| fails(Stale, claim).map(drop))?;
    }
    Ok(())
}

async fn the_highest_of_racing_claims_wins<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut tokens = (1..=20).map(|number| token("a", number)).collect::<Result<Vec<_>>>()?;
    let highest = tokens[19].clone();
    fastrand::shuffle(&mut tokens);
    let stores = [&rig.store, &rig.rival].into_iter().cycle();
    for claim in join_all(stores.zip(&tokens).map(|(store, token)| store.claim(token))).await {
        match claim {
            Ok(mut claim) if claim.tokens()[0] == highest => rig.write(&mut claim, "a", 1).await?,
            Ok(mut claim) => drop(rig.refuses(&mut claim).await?),
            rejected => drop(fails(Stale, rejected)?),
        }
    }
    rig.expect("a", 1).await
}

async fn revoking_shuts_out_a_token_and_those_before_it<F: Fixture>(rig: Rig<F>) -> Result<()> {
    // The revoked token has claimed, or only an earlier one has, or none.
    for (name, claimed) in [("same", Some(7)), ("earlier", Some(6)), ("none", None)] {
        let revoked = token(name, 7)?;
        let claim = match claimed {
            Some(7) => Some(rig.store.claim(&revoked).await?),
            Some(number) => Some(rig.store.claim(token(name, number)?).await?),
            None => None,
        };
        rig.rival.revoke(&revoked).await?;
        rig.rival.revoke(&revoked).await?;

        if let Some(mut claim) = claim {
            rig.refuses(&mut claim).await?;
        }
        let error = fails(Stale, rig.store.claim(&revoked).await)?;
        ensure!(error.to_string().contains("revoked"), "{error}");
        fails(Stale, rig.store.claim(token(name, 7)?).await)?;
        rig.write(&mut rig.store.claim(token(name, 8)?).await?, name, 1).await?;
    }
    Ok(())
}

async fn revoking_spares_a_later_holder<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut later = rig.store.claim(token("a", 8)?).await?;
    rig.rival.revoke(&token("a", 7)?).await?;
    Ok(rig.write(&mut later, "a", 1).await?)
}

async fn large_numbers_are_exact<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let mut previous = rig.store.claim(token("a", 1)?).await?;
    for middle in [1 << 31, 1 << 32, 10_i64.pow(14), 1 << 53, i64::MAX - 1] {
        for number in middle - 1..=middle + 1 {
            let token = token("a", number)?;
            let mut claim = rig.store.claim(&token).await?;
            rig.expect_current(&token).await?;
            rig.refuses(&mut previous).await?;
            fails(Stale, rig.store.claim(previous.tokens()).await)?;
            rig.read(&mut claim, "a").await?;
            previous = claim;
        }
    }
    Ok(())
}

async fn a_claim_of_no_or_contradictory_tokens_is_refused<F: Fixture>(rig: Rig<F>) -> Result<()> {
    let too_many = (0..1025).map(|index| token(&index.to_string(), 9)).collect::<Result<_>>()?;
    for tokens in [vec![], vec![token("a", 8)?, token("a", 9)?], too_many] {
        fails(Invalid, rig.store.claim(tokens).await)?;
    }
    Ok(rig.store.claim([token("a", 1)?, token("0", 1)?]).await.map(drop)?)
}
