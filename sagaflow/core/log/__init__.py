"""What a run stores: its plan, its attempts and its entries. These are storage formats."""
