//! `budget`.

use maestro_config::Home;
use maestro_protocols::Problem;
use maestro_protocols::admission::Billing;
use maestro_protocols::operations::{RaiseBudget, ShowBudget, SpendLine};

use crate::cli::BudgetCommand;
use crate::console::{Console, listing};
use crate::link::call;

pub fn perform(
    home: &Home,
    days: u16,
    change: Option<BudgetCommand>,
    console: Console,
) -> Result<(), Problem> {
    match change {
        Some(BudgetCommand::Raise { usd }) => {
            console.show(&call(home, &RaiseBudget { usd })?, ToString::to_string)
        }
        None => console.show(&call(home, &ShowBudget { days })?, |budget| {
            let lines = listing(
                ["DAY", "SOURCE", "MODEL", "COST"],
                budget.spend.iter().map(row),
                "Nothing was spent in those days.",
            );
            format!("{budget}\n\n{lines}")
        }),
    }
}

fn row(SpendLine { day, account, usd }: &SpendLine) -> [String; 4] {
    let cost =
        if account.billing == Billing::Metered { usd.to_string() } else { format!("{usd} (notional)") };
    [
        day.to_string(),
        account.source.to_string(),
        account.model.clone().unwrap_or("(killed turns, estimated)".into()),
        cost,
    ]
}
