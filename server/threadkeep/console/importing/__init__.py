"""`threadkeep import`.

sources         the files in a path, zipped or not
records         the JSON values in a file, each with its line
messages        an AG-UI or OpenAI-style message as AG-UI has it
chatgpt         a conversation of ChatGPT's export as such messages
loader          sends threads to the server, several at a time
command         reads each record as what it is, and reports
"""
