//! What a visitor sees.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_tests::eventually_within;
use fenced_tests::runner::{Need, Suite};
use fenced_tests::service::Instance;

use super::browser::{Browser, END, ENTER, HOME, RIGHT, TAB, UP};
use crate::rig::{self, BINARY};

const DESKTOP: u32 = 1200;
const PHONE: u32 = 360;

pub fn register(suite: &mut Suite) {
    let needs = [Need::Program("chromium"), Need::Program("chromedriver")];
    macro_rules! visits {
        ($($case:ident),+) => {$(suite.case(concat!("page::", stringify!($case)), &needs, $case);)+};
    }
    visits!(
        the_race_oversells_under_all_guards_but_fenced,
        the_flash_sale_oversells_until_it_is_fenced,
        the_keyboard_alone_gives_the_api_key_and_runs_a_harmless_race,
        both_views_fit_a_phone
    );
}

/// Runs the chosen view with a lease of 1 s and a pause of 5 s.
async fn run(browser: &Browser, view: &str, guard: &str) -> Result<()> {
    browser.click(&format!("[name=view][value={view}]")).await?;
    browser.click(&format!("[name=guard][value={guard}]")).await?;
    browser.press_on("#lease", HOME).await?;
    browser.press_on("#pause", &[HOME, &RIGHT.repeat(10)].concat()).await?;
    browser.click("#run").await?;
    finish(browser, view).await
}

async fn finish(browser: &Browser, view: &str) -> Result<()> {
    let verdict = format!("#{view}-verdict");
    let ended = || async { browser.text(&verdict).await.map(|text| !text.starts_with("Running")) };
    eventually_within(Duration::from_secs(90), "the run ends", ended).await
}

async fn the_race_oversells_under_all_guards_but_fenced() -> Result<()> {
    let instance = rig::plain().await?;
    let browser = Browser::visit(&instance, DESKTOP).await?;
    for (guard, verdict, sold, write) in [
        ("off", "Oversold. A’s lease ran out", "2", "stale write lands"),
        ("write-only", "Oversold. B had read but not yet written", "2", "stale write lands"),
        ("fenced", "Sold once.", "1", "write rejected"),
    ] {
        run(&browser, "race", guard).await?;
        browser.shows("#race-verdict", verdict).await?;
        assert_eq!(browser.text("#race-sold").await?, sold);
        browser.shows("#lane-A", write).await?;
        browser.shows("#lane-B", "write lands").await?;
        browser.shows("#log", "A has not renewed its lease").await?;
    }
    browser.shows("#log", "The store rejects A’s write").await?;
    browser.check_console().await
}

async fn the_flash_sale_oversells_until_it_is_fenced() -> Result<()> {
    let instance = rig::plain().await?;
    let browser = Browser::visit(&instance, DESKTOP).await?;
    let count = async |name| anyhow::Ok(browser.text(name).await?.parse::<u32>()?);

    run(&browser, "sale", "off").await?;
    browser.shows("#sale-verdict", "Oversold.").await?;
    ensure!(count("#sale-sold").await? > 200);
    assert_eq!(count("#sale-stale").await?, 0);

    run(&browser, "sale", "fenced").await?;
    browser.shows("#sale-verdict", "The books balance.").await?;
    assert_eq!(count("#sale-stock").await?, 0);
    assert_eq!(count("#sale-sold").await?, 200);
    assert_eq!(count("#sale-refused").await?, 200);
    ensure!(count("#sale-stale").await? > 0);
    browser.check_console().await
}

async fn the_keyboard_alone_gives_the_api_key_and_runs_a_harmless_race() -> Result<()> {
    let instance = Instance::start(BINARY, ["--api-key=sesame"]).await?;
    let browser = Browser::visit(&instance, DESKTOP).await?;
    // Past the views, back round to the last guard, the longest lease, the first step of the pause.
    let keys = [TAB, TAB, UP, TAB, END, TAB, HOME, RIGHT, TAB, ENTER];
    browser.press(&keys.concat()).await?;
    finish(&browser, "race").await?;
    browser.shows("#problem", "needs its API key").await?;

    browser.press(&["sesam", ENTER].concat()).await?;
    finish(&browser, "race").await?;
    browser.shows("#problem", "is wrong").await?;

    browser.press(&["e", ENTER].concat()).await?;
    finish(&browser, "race").await?;
    browser.shows("#race-plan", "guard fenced · lease 5 s · pause 0.5 s").await?;
    browser.shows("#race-verdict", "Nothing went wrong.").await?;
    browser.shows("#log", "B is told that the item is sold out").await
}

async fn both_views_fit_a_phone() -> Result<()> {
    let instance = rig::plain().await?;
    let browser = Browser::visit(&instance, PHONE).await?;
    browser.fits(PHONE).await?;
    for (view, verdict) in [("race", "Sold once."), ("sale", "The books balance.")] {
        run(&browser, view, "fenced").await?;
        browser.shows(&format!("#{view}-verdict"), verdict).await?;
        browser.fits(PHONE).await?;
    }
    Ok(())
}
