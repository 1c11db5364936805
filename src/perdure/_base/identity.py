from perdure._base.platform import creation_time as creation_time
