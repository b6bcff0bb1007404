"""The record of each library op. `wavec.plans.op` says what a record holds."""
