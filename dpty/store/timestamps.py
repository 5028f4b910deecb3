from dpty.timestamps import timestamp as timestamp
