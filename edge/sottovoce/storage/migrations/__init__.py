"""The only code that knows an older stored format. Each module converts one kind of data to the current one."""
