//! The routes for items and orders.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::app::App;
use super::submit::{Reply, Submit};
use crate::model::{Amount, Command, Id, Item, Level, Order, Refusal, Restock};
use crate::rules::Wanted;
use crate::tables::{Page, Paging};
use crate::web::extract::{Named, Nothing, Object, PageQuery};
use crate::web::problem::Problem;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_items))
        .routes(routes!(create_item, get_item))
        .routes(routes!(restock))
        .routes(routes!(place_order, list_orders))
        .routes(routes!(get_order))
        .routes(routes!(cancel_order))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewItem {
    #[schema(value_type = i64, minimum = 0, maximum = 9007199254740991_i64, example = 100)]
    #[serde(deserialize_with = "Level::count")]
    stock: Level,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRestock {
    #[schema(value_type = i64, minimum = 1, maximum = 9007199254740991_i64, example = 5)]
    #[serde(deserialize_with = "Amount::count")]
    quantity: Amount,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewOrder {
    /// Lines for the same item add up.
    #[schema(value_type = Vec<NewLine>, min_items = 1, max_items = 100)]
    items: Vec<Object<NewLine>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLine {
    sku: Id,
    #[schema(value_type = i64, minimum = 1, maximum = 9007199254740991_i64, example = 1)]
    #[serde(deserialize_with = "Amount::count")]
    quantity: Amount,
}

/// Create an item
#[utoipa::path(put, path = "/items/{sku}", tag = "items", params(("sku" = Id, Path)),
    request_body = NewItem,
    responses((status = 201, description = "Created", body = Item),
        (status = 409, description = "It exists already")))]
async fn create_item(submit: Submit, Named(sku): Named, Object(new): Object<NewItem>) -> Reply {
    submit.run(Command::CreateItem { sku, stock: new.stock }).await
}

/// Show an item
#[utoipa::path(get, path = "/items/{sku}", tag = "items", params(("sku" = Id, Path)),
    responses((status = 200, description = "The item", body = Item),
        (status = 404, description = "No such item")))]
async fn get_item(State(app): State<App>, Named(sku): Named) -> Result<Json<Item>, Problem> {
    let wanted = Wanted { items: [&sku].into(), ..Wanted::default() };
    let item = app.service.records().find(&wanted).await?.items.remove(&sku);
    Ok(Json(item.ok_or(Refusal::UnknownItem(sku))?))
}

/// List the items
#[utoipa::path(get, path = "/items", tag = "items", params(PageQuery),
    responses((status = 200, description = "Items, by SKU", body = Page<Item>)))]
async fn list_items(State(app): State<App>, paging: Paging) -> Result<Json<Page<Item>>, Problem> {
    Ok(Json(app.service.records().items(&paging).await?))
}

/// Add stock
#[utoipa::path(post, path = "/items/{sku}/restocks", tag = "items", params(("sku" = Id, Path)),
    request_body = NewRestock,
    responses((status = 201, description = "Added", body = Restock),
        (status = 404, description = "No such item")))]
async fn restock(submit: Submit, Named(sku): Named, Object(new): Object<NewRestock>) -> Reply {
    submit.run(Command::Restock { sku, quantity: new.quantity }).await
}

/// Order one or more items: all of them or none
#[utoipa::path(post, path = "/orders", tag = "orders", request_body = NewOrder,
    responses((status = 201, description = "Placed", body = Order),
        (status = 404, description = "No such item"),
        (status = 409, description = "Out of stock")))]
async fn place_order(submit: Submit, Object(new): Object<NewOrder>) -> Reply {
    let lines = new.items.into_iter().map(|Object(line)| (line.sku, line.quantity));
    submit.run(Command::order(lines).map_err(Problem::invalid)?).await
}

/// Show an order
#[utoipa::path(get, path = "/orders/{id}", tag = "orders", params(("id" = Id, Path)),
    responses((status = 200, description = "The order", body = Order),
        (status = 404, description = "No such order")))]
async fn get_order(State(app): State<App>, Named(id): Named) -> Result<Json<Order>, Problem> {
    let wanted = Wanted { orders: [&id].into(), ..Wanted::default() };
    let order = app.service.records().find(&wanted).await?.orders.remove(&id);
    Ok(Json(order.ok_or(Refusal::UnknownOrder(id))?))
}

/// List the orders
#[utoipa::path(get, path = "/orders", tag = "orders", params(PageQuery),
    responses((status = 200, description = "Orders, by id", body = Page<Order>)))]
async fn list_orders(State(app): State<App>, paging: Paging) -> Result<Json<Page<Order>>, Problem> {
    Ok(Json(app.service.records().orders(&paging).await?))
}

/// Cancel an order, which returns its stock once
#[utoipa::path(post, path = "/orders/{id}/cancel", tag = "orders", params(("id" = Id, Path)),
    responses((status = 200, description = "It is cancelled", body = Order),
        (status = 404, description = "No such order")))]
async fn cancel_order(submit: Submit, Named(id): Named, _: Nothing) -> Reply {
    let command = submit.service.cancellation(id).await?;
    submit.run(command).await
}
