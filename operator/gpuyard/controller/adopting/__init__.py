"""Jobs and pods of other controllers: their stand-ins, and starting and stopping them."""
