//! Items and orders.

use super::Draft;
use crate::model::{
    Amount, Id, Item, Line, MAX_NUMBER, Order, OrderStatus, Outcome, Receipt, Refusal, Restock,
    item_lock,
};

impl Draft<'_> {
    pub(super) fn create_item(&mut self, sku: &Id, stock: i64) -> Outcome {
        if self.books.items.contains_key(sku) {
            return Err(Refusal::Exists(sku.clone()));
        }
        let item = Item { sku: sku.clone(), stock, sold: 0, sequence: 1 };
        self.books.items.insert(sku.clone(), item.clone());
        Ok(Receipt::Item(item))
    }

    pub(super) fn restock(&mut self, sku: &Id, quantity: i64) -> Outcome {
        let token = self.token(&item_lock(sku));
        let item = self.item(sku)?;
        // What is sold counts too, so that a cancellation always finds room.
        if item.stock + item.sold + quantity > MAX_NUMBER {
            return Err(Refusal::Overflow(sku.clone()));
        }
        item.stock += quantity;
        item.sequence += 1;
        let line = Line { sku: sku.clone(), quantity, sequence: item.sequence, token };
        Ok(Receipt::Restock(Restock { line, stock: item.stock }))
    }

    pub(super) fn order(&mut self, id: &Id, lines: &[(Id, Amount)]) -> Outcome {
        // An unknown item is named first, since waiting for stock would not help that order.
        lines.iter().try_for_each(|(sku, _)| self.item(sku).map(drop))?;
        for (sku, quantity) in lines {
            let (wanted, stock) = (quantity.get(), self.item(sku)?.stock);
            if wanted > stock {
                return Err(Refusal::OutOfStock { sku: sku.clone(), wanted, stock });
            }
        }
        let items = lines.iter().map(|(sku, quantity)| self.sell(sku, quantity.get()));
        let items = items.collect::<Result<_, _>>()?;
        let order = Order { id: id.clone(), status: OrderStatus::Placed, items };
        self.books.orders.insert(id.clone(), order.clone());
        Ok(Receipt::Order(order))
    }

    pub(super) fn cancel(&mut self, id: &Id) -> Outcome {
        let order = self.books.orders.get(id).cloned();
        let mut order = order.ok_or_else(|| Refusal::UnknownOrder(id.clone()))?;
        if order.status == OrderStatus::Placed {
            order.items.iter().try_for_each(|line| self.item(&line.sku).map(drop))?;
            for line in &order.items {
                self.sell(&line.sku, -line.quantity)?;
            }
            order.status = OrderStatus::Cancelled;
            self.books.orders.insert(id.clone(), order.clone());
        }
        Ok(Receipt::Cancellation(order))
    }

    fn sell(&mut self, sku: &Id, quantity: i64) -> Result<Line, Refusal> {
        let token = self.token(&item_lock(sku));
        let item = self.item(sku)?;
        item.stock -= quantity;
        item.sold += quantity;
        item.sequence += 1;
        Ok(Line { sku: sku.clone(), quantity, sequence: item.sequence, token })
    }

    fn item(&mut self, sku: &Id) -> Result<&mut Item, Refusal> {
        self.books.items.get_mut(sku).ok_or_else(|| Refusal::UnknownItem(sku.clone()))
    }
}
