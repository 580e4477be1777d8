//! The routes for accounts and transfers.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::app::App;
use super::submit::{Reply, Submit};
use crate::model::{Account, Amount, Command, Entry, Id, Level, Refusal, Transfer};
use crate::rules::Wanted;
use crate::tables::{Page, Paging};
use crate::web::extract::{Named, Object, PageQuery};
use crate::web::problem::Problem;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(open_account, get_account))
        .routes(routes!(list_entries))
        .routes(routes!(debit))
        .routes(routes!(credit))
        .routes(routes!(transfer))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewAccount {
    /// In minor units.
    #[schema(value_type = i64, minimum = 0, maximum = 9007199254740991_i64, example = 1000)]
    balance: Level,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewEntry {
    /// In minor units.
    #[schema(value_type = i64, minimum = 1, maximum = 9007199254740991_i64, example = 5)]
    amount: Amount,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTransfer {
    from: Id,
    to: Id,
    /// In minor units.
    #[schema(value_type = i64, minimum = 1, maximum = 9007199254740991_i64, example = 5)]
    amount: Amount,
}

/// Open an account
#[utoipa::path(put, path = "/accounts/{id}", tag = "accounts", params(("id" = Id, Path)),
    request_body = NewAccount,
    responses((status = 201, description = "Opened", body = Account),
        (status = 409, description = "It exists already")))]
async fn open_account(submit: Submit, Named(id): Named, Object(new): Object<NewAccount>) -> Reply {
    submit.run(Command::OpenAccount { id, balance: new.balance }).await
}

/// Show an account
#[utoipa::path(get, path = "/accounts/{id}", tag = "accounts", params(("id" = Id, Path)),
    responses((status = 200, description = "The account", body = Account),
        (status = 404, description = "No such account")))]
async fn get_account(State(app): State<App>, Named(id): Named) -> Result<Json<Account>, Problem> {
    find(&app, id).await.map(Json)
}

/// List an account's ledger
#[utoipa::path(get, path = "/accounts/{id}/entries", tag = "accounts",
    params(("id" = Id, Path), PageQuery),
    responses((status = 200, description = "Entries, oldest first", body = Page<Entry>),
        (status = 404, description = "No such account")))]
async fn list_entries(
    State(app): State<App>,
    Named(id): Named,
    paging: Paging,
) -> Result<Json<Page<Entry>>, Problem> {
    let account = find(&app, id).await?;
    Ok(Json(app.service.records().entries(&account.id, &paging).await?))
}

/// Take money from an account
#[utoipa::path(post, path = "/accounts/{id}/debits", tag = "accounts", params(("id" = Id, Path)),
    request_body = NewEntry,
    responses((status = 201, description = "Debited", body = Entry),
        (status = 404, description = "No such account"),
        (status = 409, description = "Insufficient funds")))]
async fn debit(submit: Submit, Named(account): Named, Object(new): Object<NewEntry>) -> Reply {
    submit.run(Command::Debit { account, amount: new.amount }).await
}

/// Add money to an account
#[utoipa::path(post, path = "/accounts/{id}/credits", tag = "accounts", params(("id" = Id, Path)),
    request_body = NewEntry,
    responses((status = 201, description = "Credited", body = Entry),
        (status = 404, description = "No such account")))]
async fn credit(submit: Submit, Named(account): Named, Object(new): Object<NewEntry>) -> Reply {
    submit.run(Command::Credit { account, amount: new.amount }).await
}

/// Move money between two different accounts
#[utoipa::path(post, path = "/transfers", tag = "accounts", request_body = NewTransfer,
    responses((status = 201, description = "Moved", body = Transfer),
        (status = 404, description = "No such account"),
        (status = 409, description = "Insufficient funds")))]
async fn transfer(submit: Submit, Object(new): Object<NewTransfer>) -> Reply {
    submit.run(Command::transfer(new.from, new.to, new.amount).map_err(Problem::invalid)?).await
}

async fn find(app: &App, id: Id) -> Result<Account, Problem> {
    let wanted = Wanted { accounts: [&id].into(), ..Wanted::default() };
    let account = app.service.records().find(&wanted).await?.accounts.remove(&id);
    Ok(account.ok_or(Refusal::UnknownAccount(id))?)
}
