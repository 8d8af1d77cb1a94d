"""Tells the operator's receivers what has happened to threads, at least once.

webhook     what is stored of one, and the body that is made of it when it is sent
receiver    one URL: signing a webhook, and posting it there
courier     one receiver's deliveries: trying, retrying and settling them
outbox      adds deliveries to commits, and hands them to the couriers
"""
